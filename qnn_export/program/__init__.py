"""Export any module: trace it, choose where and how each node runs, compile it and check it."""

import logging

# torchao, which the imports below load, makes PyTorch log deprecations that no user can mend.
_noisy = logging.getLogger("torch.utils._pytree")
_level = _noisy.level
_noisy.setLevel(logging.ERROR)
try:
    from qnn_export.program.exporter import export
    from qnn_export.program.program import AccuracyWarning, Placement, Program
finally:
    _noisy.setLevel(_level)

__all__ = ["AccuracyWarning", "Placement", "Program", "export"]
