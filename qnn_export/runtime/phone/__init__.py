"""Run a bundle, or any .pte, on a phone over adb."""

from qnn_export.runtime.phone.engine import connect, run_pte

__all__ = ["connect", "run_pte"]
