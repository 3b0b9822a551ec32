"""Write into a tensor by looking up, for each place, the value that ends there.

    old.index_put([i], new)  ->  index_select(cat([old, new]), last j with i[j] == place, or place)

The concatenation's range covers the old values and the new, and the last of equal indices wins.
"""

import math
from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat
from qnn_export.passes.normalize_indexing import flatten_indices

# Each index is compared with each place. Beyond this many pairs the CPU's scatter is faster.
_MOST_PAIRS = 2**22
_rule = Rules()


def scatter_to_gather(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.index_put.default)
def _index_put(
    _: Value, x: Value, indices: list[Value | None], new: Value, accumulate: bool
) -> Value | None:
    new = new.to(x.dtype)
    mask = indices[-1]
    if mask and mask.dtype == torch.bool and not any(indices[:-1]) and math.prod(new.shape) == 1:
        chosen = mask.reshape(*mask.shape, *(1,) * (x.rank - mask.rank - len(indices) + 1))
        return chosen.where(x + new.reshape() if accumulate else new.reshape(), x)
    indexing = flatten_indices(x, indices)
    if not indexing:
        return None
    (outer, size, inner), count = indexing.table, math.prod(indexing.positions.shape)
    if size * count > _MOST_PAIRS or (accumulate and not x.dtype.is_floating_point):
        return None
    moved = x.permute(*indexing.order)
    old = moved.reshape(outer, size, inner)
    new = new.reshape(*new.shape[max(new.rank - len(indexing.result), 0) :])
    new = new.expand(*indexing.result).reshape(outer, count, inner)
    hits = _hits(indexing.positions.reshape(1, count, 1), size)
    if accumulate:
        written = old + hits.reshape(1, size, count).to(x.dtype) @ new
    else:
        written = cat([old, new], 1).take(1, _sources(hits))
    return written.reshape(*moved.shape).permute(*map(indexing.order.index, range(x.rank)))


@_rule(aten.scatter.src, aten.scatter.value, aten.scatter_add.default)
def _scatter(out: Value, x: Value, axis: int, index: Value, new: Any) -> Value | None:
    if not x.rank or index.rank != x.rank or math.prod(index.shape) * x.shape[axis] > _MOST_PAIRS:
        return None
    if not isinstance(new, Value):
        new = x.constant(torch.full(index.shape, new).to(x.dtype))
    for other in range(x.rank):
        new = new.slice(other, 0, index.shape[other])
    for other in set(range(x.rank)) - {axis % x.rank}:
        if (reached := index.shape[other]) < x.shape[other]:  # the rest is not written
            adds = out.node.target is aten.scatter_add.default
            target = aten.scatter_add.default if adds else aten.scatter.src
            part = x.slice(other, 0, reached).then(target, axis, index, new)
            return cat([part, x.slice(other, reached, x.shape[other])], other)
    old, new = x.around(axis), new.around(axis)
    hits = _hits(index.around(axis), x.shape[axis])
    if out.node.target is aten.scatter_add.default:
        spread = hits.where(new.reshape(new.shape[0], 1, *new.shape[1:]), 0)
        return x + spread.then(aten.sum.dim_IntList, [2], False).to(x.dtype).reshape(*x.shape)
    return cat([old, new], 1).then(aten.gather.default, 1, _sources(hits)).reshape(*x.shape)


def _hits(index: Value, size: int) -> Value:
    """[outer, place, entry, inner]: whether that entry of `index[outer, :, inner]` names it."""
    places = index.constant(torch.arange(size, dtype=index.dtype).view(1, size, 1, 1))
    return index.reshape(index.shape[0], 1, *index.shape[1:]).equals(places)


def _sources(hits: Value) -> Value:
    """For each place, the position of its final value among the old values and then the new."""
    _, size, count, _ = hits.shape
    entries = hits.constant(size + torch.arange(count).view(1, 1, count, 1))
    places = hits.constant(torch.arange(size).view(1, size, 1, 1))
    return hits.where(entries, places).then(aten.amax.default, [2], False)
