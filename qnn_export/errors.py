"""Refusals: each message names the cause and, where there is one, the mend."""


class ExportError(Exception):
    """The base of every refusal."""


class BackendError(ExportError):
    """Qualcomm's compiler or emulator refused a graph, or crashed on it."""
