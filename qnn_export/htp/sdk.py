"""Find and load Qualcomm's libraries."""

import ctypes
import functools
import importlib.util
import os
import platform
from pathlib import Path

from qnn_export.errors import ExportError


def library_folder() -> Path:
    """The user's SDK if QNN_SDK_ROOT names one, otherwise Qualcomm's wheel."""
    host = platform.system(), platform.machine()
    if host != ("Linux", "x86_64"):
        raise ExportError(
            f"Qualcomm's HTP compiler runs only on x86-64 Linux, and this host is {' '.join(host)}."
            " Use such a machine, WSL 2 or a linux/amd64 container."
        )
    if root := os.environ.get("QNN_SDK_ROOT"):
        folder = Path(root, "lib", "x86_64-linux-clang")
        if not (folder / "libQnnHtp.so").is_file():
            raise ExportError(f"QNN_SDK_ROOT is set, but {folder} has no libQnnHtp.so. Unset it.")
        return folder
    wheel = importlib.util.find_spec("onnxruntime_qnn")
    if wheel is None or wheel.origin is None:
        raise ExportError(
            "Qualcomm's libraries are missing. Run: pip install onnxruntime-qnn==2.9.0"
        )
    return Path(wheel.origin).parent


@functools.cache
def load() -> ctypes.CDLL:
    """Load the HTP backend where ExecuTorch will find it. Import torch first, or not at all."""
    ctypes.CDLL(str(library_folder() / "libQnnSystem.so"))
    return ctypes.CDLL(str(library_folder() / "libQnnHtp.so"))
