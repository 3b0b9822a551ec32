"""A convolution whose kernel covers its whole input is a linear layer, and so becomes a 1x1 one.

conv3d(x[N, 3, 2, 14, 14], w[O, 3, 2, 14, 14])  ->  linear(x[N, 1176], w[O, 1176])
"""

from torch.fx import GraphModule

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite, constant_value, constants, faked


def patch_embedding_to_linear(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, aten.convolution.default):
        x, weight, bias, _, padding, dilation, transposed, _, groups = nodes.arguments(node)
        plain = not any(padding) and set(dilation) == {1} and not transposed and groups == 1
        if not plain or not nodes.is_constant(weight):
            continue
        if nodes.shape(x)[1:] != nodes.shape(weight)[1:]:
            continue
        rewrite = Rewrite(node)
        matrix = constant_value(weight).flatten(1)
        if len(weight.users) == 1:  # keeps its key, by which each checkpoint's weight is bound
            constants(module)[weight.target], weight.meta["val"] = matrix, faked(matrix)
        else:
            weight = rewrite.constant(matrix)
        patches = rewrite.reshape(x, (nodes.shape(x)[0], matrix.shape[1]))
        result = rewrite.call(aten.linear.default, patches, weight, bias)
        rewrite.replace(rewrite.reshape(result, nodes.shape(node)))
