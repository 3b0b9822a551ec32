"""Run linear layers as 1x1 convolutions, the only form in which the HTP takes LPBQ weights.

linear(x[1, 128, C], w, b)  ->  reshape(conv1x1(reshape(x, [1, 8, 16, C]), w, b))
"""

import math

from torch.fx import GraphModule

from qnn_export.graph import nodes, ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite


def token_grid(tokens: int) -> tuple[int, int]:
    """Height and width for a row of tokens. The HTP's tiles are 8 high: one row wastes most."""
    height = math.gcd(tokens, 8)
    return height, tokens // height


def linear_to_conv(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, aten.linear.default):
        x, weight, bias = nodes.arguments(node)
        static = nodes.is_constant(weight) and (bias is None or nodes.is_constant(bias))
        if not static or len(nodes.shape(weight)) != 2:
            continue
        *rows, channels = nodes.shape(x)
        rewrite = Rewrite(node)
        image = rewrite.reshape(x, (1, *token_grid(math.prod(rows)), channels))
        result = rewrite.call(ops.conv1x1, image, weight, bias)
        rewrite.replace(rewrite.reshape(result, nodes.shape(node)))
