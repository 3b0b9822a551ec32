"""Hide masked scores with a value just below the row's least, which has a quantized range.

softmax(where(keep, x, -inf))  ->  softmax(where(keep, x, amin(x) - 20))
"""

from torch.fx import GraphModule

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite, constant_value

_GAP = 20.0  # exp(-20) is far below the smallest probability that 16 bits hold
_HIDING_FILL = -1e4


def mask_softmax(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, aten._softmax.default):
        masked, axis, _ = nodes.arguments(node)
        if not nodes.is_call(masked, aten.where.self):
            continue
        keep, scores, fill = masked.args
        if not nodes.is_constant(fill) or (constant_value(fill) > _HIDING_FILL).any():
            continue
        rewrite = Rewrite(node)
        least = rewrite.call(aten.amin.default, scores, [axis], True)
        floor = rewrite.call(aten.add.Tensor, least, -_GAP)
        node.update_arg(0, rewrite.call(aten.where.self, keep, scores, floor))
