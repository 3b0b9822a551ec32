"""Give each layer a weight and a bias of its own, so that each can be rounded in its own way.

conv(x, w, b), conv(y, w, b), index_select(w, i)  ->  conv(x, w1, b1), conv(y, w2, b2), ...
"""

from torch.fx import GraphModule

from qnn_export.graph import nodes, ops
from qnn_export.graph.rewrite import Rewrite, constant_value


def unshare_weights(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, *ops.WEIGHTED):
        for position in (1, 2):
            operand = nodes.arguments(node)[position]
            if nodes.is_constant(operand) and len(operand.users) > 1:
                node.update_arg(position, Rewrite(node).constant(constant_value(operand)))
