"""One builder for each ATen operator that the HTP runs."""

from qnn_export.htp.builders import convolution, elementwise, movement, pooling, reduction
from qnn_export.htp.builders.registry import BUILDERS

__all__ = ["BUILDERS", "convolution", "elementwise", "movement", "pooling", "reduction"]
