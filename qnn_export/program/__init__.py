"""Export any module: trace it, choose where and how each node runs, compile it and check it."""

import gc

# ExecuTorch's imports make millions of lasting objects, which the collector would scan many times.
_collecting = gc.isenabled()
gc.disable()
try:
    from qnn_export.program.exporter import export
    from qnn_export.program.guard import AccuracyWarning
    from qnn_export.program.program import Placement, Program
finally:
    if _collecting:
        gc.enable()

__all__ = ["AccuracyWarning", "Placement", "Program", "export"]
