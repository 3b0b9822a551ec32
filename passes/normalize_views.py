"""Spell every way of viewing a tensor as a reshape or a slice, and drop copies.

unsqueeze(x, 0)  ->  reshape(x, [1, ...])
select(x, 1, -1) ->  reshape(slice(x, 1, n - 1, n))
split(x, [2, 3]) ->  slice(x, 0, 0, 2), slice(x, 0, 2, 5)
"""

from itertools import accumulate

from torch.fx import GraphModule

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite

_RESHAPES = (aten.view.default, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims)


def normalize_views(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, aten.clone.default, aten.alias.default):
        Rewrite(node).replace(nodes.arguments(node)[0])

    for node in nodes.calls(module.graph, *_RESHAPES):
        rewrite = Rewrite(node)
        rewrite.replace(rewrite.reshape(nodes.arguments(node)[0], nodes.shape(node)))

    for node in nodes.calls(module.graph, aten.slice.Tensor):
        x, axis, start, stop, step = nodes.arguments(node)
        start, stop, _ = slice(start, stop, step).indices(nodes.shape(x)[axis])
        node.args, node.kwargs = (x, axis % len(nodes.shape(x)), start, stop, step), {}

    for node in nodes.calls(module.graph, aten.select.int):
        x, axis, index = nodes.arguments(node)
        axis, index = axis % len(nodes.shape(x)), index % nodes.shape(x)[axis]
        rewrite = Rewrite(node)
        row = rewrite.call(aten.slice.Tensor, x, axis, index, index + 1, 1)
        rewrite.replace(rewrite.reshape(row, nodes.shape(node)))

    for node in nodes.calls(module.graph, aten.split_with_sizes.default):
        x, sizes, axis = nodes.arguments(node)
        borders = [0, *accumulate(sizes)]
        for user in list(node.users):
            index = nodes.arguments(user)[1]
            span = (axis % len(nodes.shape(x)), borders[index], borders[index + 1], 1)
            rewrite = Rewrite(user)
            rewrite.replace(rewrite.call(aten.slice.Tensor, x, *span))
