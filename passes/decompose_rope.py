"""Rotary embedding from the rotate-half form that transformers emits to half-width arithmetic.

    x * cos + cat(-x2, x1) * sin  ->  cat(x1 * cos1 - x2 * sin1, x2 * cos2 + x1 * sin2)

where 1 and 2 are the halves of the last axis. Tables built as cat(half, half) are never built.
"""

from typing import Any

from torch.fx import GraphModule, Node

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite


def decompose_rope(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, aten.add.Tensor):
        match = _match(node)
        if not match:
            continue
        x1, x2, cos, sin = match
        rewrite = Rewrite(node)
        (cos1, cos2), (sin1, sin2) = _halves(rewrite, cos), _halves(rewrite, sin)
        pairs = ((x1, cos1), (x2, sin1), (x2, cos2), (x1, sin2))
        products = [rewrite.call(aten.mul.Tensor, *pair) for pair in pairs]
        first = rewrite.call(aten.sub.Tensor, *products[:2])
        second = rewrite.call(aten.add.Tensor, *products[2:])
        rewrite.replace(rewrite.call(aten.cat.default, [first, second], -1))


def _match(node: Node) -> tuple[Node, Node, Node, Node] | None:
    straight, crossed, alpha = nodes.arguments(node)
    if alpha != 1 or not all(nodes.is_call(term, aten.mul.Tensor) for term in (straight, crossed)):
        return None
    (x, cos), (rotated, sin) = straight.args, crossed.args
    parts = _last_axis_parts(rotated)
    if len(parts) != 2 or not nodes.is_call(parts[0], aten.neg.default):
        return None
    x2, x1 = parts[0].args[0], parts[1]
    if not all(nodes.is_call(half, aten.slice.Tensor) for half in (x1, x2)):
        return None
    axis, width = len(nodes.shape(x1)) - 1, nodes.shape(rotated)[-1]
    halves = (x, axis, 0, width / 2, 1), (x, axis, width / 2, width, 1)
    if (x1.args, x2.args) != halves or nodes.shape(x)[-1] != width:
        return None
    tables_fit = all(isinstance(t, Node) and nodes.shape(t)[-1:] == (width,) for t in (cos, sin))
    return (x1, x2, cos, sin) if tables_fit else None


def _last_axis_parts(node: Any) -> list[Any]:
    if not nodes.is_call(node, aten.cat.default):
        return []
    parts, axis = nodes.arguments(node)
    return parts if axis in (-1, len(nodes.shape(node)) - 1) else []


def _halves(rewrite: Rewrite, table: Node) -> list[Node]:
    axis, half = len(nodes.shape(table)) - 1, nodes.shape(table)[-1] // 2
    parts = _last_axis_parts(table)
    if [nodes.shape(part)[-1] for part in parts] == [half, half]:
        return parts
    return [rewrite.call(aten.slice.Tensor, table, axis, at, at + half, 1) for at in (0, half)]
