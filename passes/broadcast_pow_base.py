"""Give a power's base the result's shape: the HTP returns zeros for a smaller quantized one.

pow(constant(3.0), x[10, 10])  ->  pow(expand(constant(3.0), [10, 10]), x)
"""

from torch.fx import GraphModule

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite


def broadcast_pow_base(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, aten.pow.Tensor_Tensor):
        base, shape = nodes.arguments(node)[0], nodes.shape(node)
        if nodes.shape(base) != shape:
            node.update_arg(0, Rewrite(node).call(aten.expand.default, base, list(shape)))
