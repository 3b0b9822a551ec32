"""Replace what depends only on a shape by a constant. The HTP has no empty tensors.

full_like(x, 2)       ->  constant
cat([x[:, :0], y], 1) ->  cat([y], 1)
"""

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite

_UNSET = (aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)


def fold_shapes(module: GraphModule) -> None:
    for node in nodes.calls(module.graph):
        if not isinstance(node.meta["val"], torch.Tensor):
            continue
        rewrite = Rewrite(node)
        if _is_empty(node) or node.target in _UNSET:
            rewrite.replace(rewrite.constant(_zeros(node)))
        elif node.target is aten.cat.default:
            node.update_arg(0, [part for part in nodes.arguments(node)[0] if not _is_empty(part)])
        elif node.target is aten.full_like.default or _reads_only_empties(node):
            args, kwargs = map_arg((node.args, node.kwargs), _zeros)
            value = node.target(*args, **kwargs)  # type: ignore[operator]
            rewrite.replace(rewrite.constant(value.contiguous()))


def _is_empty(node: Node) -> bool:
    return isinstance(node.meta["val"], torch.Tensor) and 0 in nodes.shape(node)


def _reads_only_empties(node: Node) -> bool:
    return bool(node.all_input_nodes) and all(map(_is_empty, node.all_input_nodes))


def _zeros(node: Node) -> torch.Tensor:
    return torch.zeros(nodes.shape(node), dtype=nodes.dtype(node))
