"""Export PyTorch models to ExecuTorch programs for Qualcomm's Hexagon HTP."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from qnn_export.errors import ExportError

if TYPE_CHECKING:
    from qnn_export.program import export
    from qnn_export.runtime.model import load

__all__ = ["ExportError", "export", "load"]

# Importing torchao makes PyTorch log a deprecation, about which our users can do nothing.
logging.getLogger("torch.utils._pytree").addFilter(lambda record: "Enum" not in record.getMessage())

# Importing torch takes seconds, which `--help` and the compile workers must not pay.
_LAZY = {"export": "qnn_export.program", "load": "qnn_export.runtime.model"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
