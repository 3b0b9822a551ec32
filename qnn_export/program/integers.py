"""Find the int64 operators that the HTP's 32 bits could get wrong for some input.

The HTP holds the nearest int32 to each int64. That is exact where a bound shows that the value
fits, and harmless where the value is only compared with one that fits, or used as an index.
"""

import math
from collections.abc import Collection

import torch
from torch.fx import Graph, Node

from qnn_export.graph import nodes, ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import constant_value

Bounds = tuple[float, float]
_ANY: Bounds = (-math.inf, math.inf)
_INT32 = torch.iinfo(torch.int32)
_LARGEST_HALF = 2**17  # floats reach an integer type through the HTP's fp16
# Taking the nearest int32 before these or after them gives the same.
_ORDER_KEEPING = {
    *ops.MOVES_DATA,
    *(aten.cat.default, aten.where.self, aten.maximum.default, aten.minimum.default),
}


def wide_integers(graph: Graph, on_cpu: Collection[Node]) -> set[Node]:
    """The nodes beyond `on_cpu` that need all 64 bits."""
    bounds: dict[Node, Bounds] = {}
    for node in graph.nodes:
        if node.op != "output" and _is_whole(node):
            bounds[node] = _bounds(node, bounds, node in on_cpu)

    def fits(node: Node) -> bool:
        if node not in bounds or nodes.dtype(node) != torch.int64:
            return True
        return _INT32.min < bounds[node][0] and bounds[node][1] < _INT32.max

    wide: set[Node] = set()
    for node in reversed(list(nodes.calls(graph))):
        unfit = [operand for operand in node.all_input_nodes if not fits(operand)]
        if node in on_cpu or (fits(node) and not unfit):
            continue
        if node.target in _ORDER_KEEPING:
            leaves = any(u.op == "output" or u in on_cpu or u in wide for u in node.users)
            harmless = fits(node) or not leaves
        elif node.target in ops.COMPARISONS:
            harmless = len(unfit) == 1 and len(node.all_input_nodes) == 2
        else:  # a float that large is outside every calibrated range
            harmless = node.target is aten._to_copy.default and nodes.is_float(node)
        if not harmless:
            wide.add(node)
    return wide


def _is_whole(node: Node) -> bool:
    return isinstance(node.meta["val"], torch.Tensor) and not nodes.is_float(node)


def _bounds(node: Node, known: dict[Node, Bounds], on_cpu: bool) -> Bounds:
    if nodes.dtype(node) == torch.bool:
        return 0, 1
    if nodes.dtype(node) != torch.int64:
        # One short of the ends, which stand for everything beyond them.
        limits = torch.iinfo(nodes.dtype(node))
        return max(limits.min, _INT32.min + 1), min(limits.max, _INT32.max - 1)
    if nodes.is_constant(node):
        value = constant_value(node)
        return (int(value.min()), int(value.max())) if value.numel() else (0, 0)
    if node.op == "placeholder" or not node.all_input_nodes:
        return _ANY
    first = node.all_input_nodes[0]
    if node.target in ops.RANKINGS:
        return 0, math.prod(nodes.shape(first))
    if node.target is aten._to_copy.default and nodes.is_float(first):
        return _ANY if on_cpu else (-_LARGEST_HALF, _LARGEST_HALF)
    if node.target in ops.MOVES_DATA or node.target is aten._to_copy.default:
        return known[first]
    return _arithmetic(node, known)


def _arithmetic(node: Node, known: dict[Node, Bounds]) -> Bounds:
    arguments = nodes.arguments(node)
    if node.target in (aten.cat.default, aten.where.self):
        parts = arguments[0] if node.target is aten.cat.default else arguments[1:]
        return min(known[part][0] for part in parts), max(known[part][1] for part in parts)
    operands = [known.get(x, _ANY) for x in arguments if isinstance(x, Node)] or [_ANY]
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    if node.target in (aten.maximum.default, aten.minimum.default):
        pick = max if node.target is aten.maximum.default else min
        return pick(low, other_low), pick(high, other_high)
    if not all(math.isfinite(end) for ends in operands for end in ends):
        return _ANY
    if node.target is aten.add.Tensor:
        return low + other_low, high + other_high
    if node.target is aten.sub.Tensor:
        return low - other_high, high - other_low
    if node.target is aten.mul.Tensor:
        corners = [a * b for a in (low, high) for b in (other_low, other_high)]
        return min(corners), max(corners)
    if node.target in (aten.abs.default, aten.div.Tensor_mode):
        return -max(-low, high), max(-low, high)
    if node.target in (aten.sum.dim_IntList, aten.cumsum.default):
        terms = math.prod(nodes.shape(arguments[0]))
        return min(low, 0) * terms, max(high, 0) * terms
    return _ANY
