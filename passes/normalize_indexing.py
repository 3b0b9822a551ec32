"""Spell every look-up as one along a single axis, with indices that are not negative.

x[:, i]  ->  index_select(x, 1, where(i < 0, i + n, i))
x[i, j]  ->  index_select(reshape(x, [n * m, ...]), 0, i * m + j)
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value

_rule = Rules()


class Indexing(NamedTuple):
    """`x[indices]` as one look-up in the middle axis of `x.permute(order).reshape(table)`."""

    order: list[int]
    table: tuple[int, int, int]
    positions: Value  # in the shape to which the indices broadcast
    result: tuple[int, ...]


def normalize_indexing(module: GraphModule) -> None:
    _rule.apply(module)


def flatten_indices(x: Value, indices: Sequence[Value | None]) -> Indexing | None:
    """None for a boolean index, whose result has no fixed shape."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        return None
    axes = list(given)
    positions = _from_start(given[axes[0]], x.shape[axes[0]])
    for axis in axes[1:]:
        positions = positions * x.shape[axis] + _from_start(given[axis], x.shape[axis])
    # Indexed axes that are neighbours stay in place. Otherwise their result comes first.
    before = list(range(axes[0])) if axes[-1] - axes[0] < len(axes) else []
    after = [axis for axis in range(x.rank) if axis not in before + axes]
    outer, indexed, inner = ([x.shape[axis] for axis in part] for part in (before, axes, after))
    table = math.prod(outer), math.prod(indexed), math.prod(inner)
    return Indexing(before + axes + after, table, positions, (*outer, *positions.shape, *inner))


def _from_start(index: Value, size: int) -> Value:
    if index.is_constant:
        return index.constant(index.tensor.long() % size)
    # Clamping changes no valid index, and shows that what follows fits in 32 bits.
    index = index.at_least(-size - 1).at_most(size)
    return (index < 0).where(index + size, index)


@_rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(out: Value, x: Value, indices: list[Value | None]) -> Value | None:
    indexing = flatten_indices(x, indices)
    if not indexing:
        return None
    table = x.permute(*indexing.order).reshape(*indexing.table)
    return table.take(1, indexing.positions).reshape(*out.shape)


@_rule(aten.embedding.default)
def _embedding(out: Value, table: Value, index: Value, *_: Any) -> Value:
    return table.take(0, index).reshape(*out.shape)


@_rule(aten.index_select.default)
def _index_select(out: Value, x: Value, axis: int, index: Value) -> Value | None:
    if index.rank == 1 and x.rank:
        return None
    return x.around(axis).take(1, index).reshape(*out.shape)


@_rule(aten.gather.default)
def _gather(out: Value, x: Value, axis: int, index: Value, *_: Any) -> Value | None:
    """PyTorch lets the index be smaller than the source along the other axes."""
    if not x.rank or not index.rank:
        return x.reshape(math.prod(x.shape)).take(0, index).reshape(*out.shape)
    trimmed = x
    for other in set(range(x.rank)) - {axis % x.rank}:
        trimmed = trimmed.slice(other, 0, index.shape[other])
    return None if trimmed is x else trimmed.then(aten.gather.default, axis, index)
