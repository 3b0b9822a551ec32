"""Keep only the last of a run of reshapes.

reshape(reshape(x, a), b)  ->  reshape(x, b)
"""

from torch.fx import GraphModule

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten


def merge_reshapes(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, aten.reshape.default):
        source = nodes.arguments(node)[0]
        if nodes.is_call(source, aten.reshape.default):
            node.update_arg(0, source.args[0])
