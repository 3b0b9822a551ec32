"""Bring every operator within the HTP's rank, by dropping unit axes and merging neighbours.

    softmax(x[2, 2, 3, 2, 3, 4], 2)  ->  reshape(softmax(reshape(x, [4, 3, 24]), 1))

What will not merge is done in steps, one group of axes at a time. An operator that needs an axis
gets one for a tensor of rank 0. Only reshapes still see the original shapes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule

from qnn_export.graph import ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat
from qnn_export.passes.decompose_reductions import reduced_axes

MAX_RANK = 4
_rule = Rules()


def limit_rank(module: GraphModule) -> None:
    _rule.apply(module)


def _fits(*values: Value) -> bool:
    return all(0 < value.rank <= MAX_RANK for value in values)


def _groups(shape: Sequence[int], kinds: Sequence[Any]) -> list[tuple[int, Any]]:
    """The size and kind of each run of neighbouring axes of one kind, unit axes left out."""
    axes = [(size, kind) for size, kind in zip(shape, kinds, strict=True) if size > 1]
    runs = itertools.groupby(axes, key=lambda axis: axis[1])
    return [(math.prod(size for size, _ in run), kind) for kind, run in runs]


@_rule(*ops.ELEMENTWISE)
def _elementwise(out: Value, *args: Any) -> Value | None:
    if out.rank <= MAX_RANK:
        return None
    args = args[: len(out.node.args)]
    operands = [arg.with_rank(out.rank) for arg in args if isinstance(arg, Value)]
    spans = [tuple(x.shape[axis] > 1 for x in operands) for axis in range(out.rank)]
    groups = _groups(out.shape, spans)
    if len(groups) > MAX_RANK:
        merged = [x.expand(*out.shape).around(-1).reshape(-1, out.shape[-1]) for x in operands]
    else:
        merged = [
            x.reshape(*(size if spanned[at] else 1 for size, spanned in groups))
            for at, x in enumerate(operands)
        ]
    rest = args[len(operands) :]
    return out.call(out.node.target, *merged, *rest, **out.node.kwargs).reshape(*out.shape)


@_rule(*ops.REDUCTIONS)
def _reduction(out: Value, x: Value, axes: list[int] | None, *_: Any) -> Value | None:
    if _fits(x):
        return None
    groups = _groups(x.shape, [axis in reduced_axes(x, axes) for axis in range(x.rank)])
    sizes = [size for size, _ in groups]
    reduced = [at for at, (_, is_reduced) in enumerate(groups) if is_reduced]
    x = x.to(out.dtype).reshape(*sizes)
    if reduced and len(groups) <= MAX_RANK:
        return x.then(out.node.target, reduced, True).reshape(*out.shape)
    for axis in reduced:
        sizes[axis] = 1
        x = x.around(axis).then(out.node.target, [1], True).reshape(*sizes)
    return x.reshape(*out.shape)


@_rule(aten._softmax.default, aten.cumsum.default, aten.slice.Tensor, aten.index_select.default)
def _along_axis(out: Value, x: Value, axis: int, *rest: Any) -> Value | None:
    if _fits(x):
        return None
    rest = rest[: max(len(out.node.args) - 2, 0)]
    return x.around(axis).then(out.node.target, 1, *rest).to(out.dtype).reshape(*out.shape)


@_rule(aten.argmax.default, aten.argmin.default)
def _position(out: Value, x: Value, axis: int | None, _: bool) -> Value | None:
    if _fits(x):
        return None
    rows = x.reshape(1, -1, 1) if axis is None else x.around(axis)
    return rows.then(out.node.target, 1, True).reshape(*out.shape)


@_rule(aten.gather.default)
def _gather(out: Value, x: Value, axis: int, index: Value, *_: Any) -> Value | None:
    if _fits(x):
        return None
    return x.around(axis).then(aten.gather.default, 1, index.around(axis)).reshape(*out.shape)


@_rule(aten.cat.default)
def _cat(out: Value, parts: list[Value], axis: int) -> Value | None:
    return None if _fits(out) else cat([x.around(axis) for x in parts], 1).reshape(*out.shape)


@_rule(aten.layer_norm.default, aten.rms_norm.default, ops.top_indices)
def _along_last_axis(out: Value, x: Value, *rest: Any) -> Value | None:
    if _fits(x):
        return None
    return x.reshape(-1, x.shape[-1]).then(out.node.target, *rest).reshape(*out.shape)


@_rule(aten.expand.default, aten.repeat.default)
def _tile(out: Value, x: Value, *_: Any) -> Value | None:
    if _fits(out):
        return None
    x = x.with_rank(out.rank)
    for axis, size in enumerate(out.shape):
        if size != x.shape[axis]:
            tiled = x.around(axis).then(aten.repeat.default, [1, size // x.shape[axis], 1])
            x = tiled.reshape(*out.shape[: axis + 1], *x.shape[axis + 1 :])
    return x


@_rule(aten.permute.default)
def _permute(out: Value, x: Value, order: list[int]) -> Value | None:
    if _fits(x):
        return None
    current = [axis for axis in range(x.rank) if x.shape[axis] > 1]
    wanted = [axis % x.rank for axis in order if x.shape[axis] > 1]
    # Axes that are neighbours both before and after move as one.
    runs = itertools.groupby(enumerate(wanted), lambda pair: current.index(pair[1]) - pair[0])
    blocks = [[axis for _, axis in run] for _, run in runs]
    placed, shape = sorted(blocks), x.shape

    def size(some: list[list[int]]) -> int:
        return math.prod(shape[axis] for block in some for axis in block)

    if len(blocks) <= MAX_RANK:
        merged = x.reshape(*(size([block]) for block in placed))
        return merged.permute(*map(placed.index, blocks)).reshape(*out.shape)
    for to, block in enumerate(blocks):
        if (at := placed.index(block)) != to:
            parts = placed[:to], placed[to:at], [block], placed[at + 1 :]
            x = x.reshape(*map(size, parts)).permute(0, 2, 1, 3)
            placed.insert(to, placed.pop(at))
    return x.reshape(*out.shape)
