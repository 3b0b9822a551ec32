"""Choices that the commands share with the Python API. Nothing heavy is imported here."""

from qnn_export.errors import ExportError

MAX_NEW_TOKENS = 128
TOP_K = 40


def parse_target(on: str) -> tuple[str, str | None]:
    """The kind of target, and a phone's serial number if one is given."""
    kind, _, serial = on.partition(":")
    if on in ("simulation", "emulator", "adb") or (kind == "adb" and serial):
        return kind, serial or None
    raise ExportError(f"Unknown target {on!r}. Choose simulation, emulator, adb or adb:SERIAL.")
