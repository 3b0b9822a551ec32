"""Spell every fixed rearrangement as slices, concatenations and look-ups.

    pad(x, [1, -2], 7)         ->  cat([constant(7), slice(x, 0, n - 2)])
    slice_scatter(x, y, 2, 5)  ->  cat([slice(x, 0, 2), y, slice(x, 5, n)])
    flip(x, [0])               ->  index_select(x, 0, [n - 1, ..., 0])

A concatenation's range covers all of its parts, so neither a fill nor new values are clipped.
"""

import math
from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat

_rule = Rules()


def normalize_movement(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten._to_copy.default)
def _cast(out: Value, x: Value, *_: Any) -> Value | None:
    out.node.args, out.node.kwargs = (x.node,), {"dtype": out.dtype}
    return x if x.dtype == out.dtype else None


@_rule(aten.copy.default)
def _copy(out: Value, _: Value, source: Value, *__: Any) -> Value:
    return source.to(out.dtype).expand(*out.shape)


@_rule(aten.expand.default, aten.repeat.default, aten.slice.Tensor)
def _unchanged(out: Value, x: Value, *_: Any) -> Value | None:
    return x.reshape(*out.shape) if math.prod(x.shape) == math.prod(out.shape) else None


@_rule(aten.cat.default)
def _single_part(out: Value, parts: list[Value], _: int) -> Value | None:
    return parts[0].to(out.dtype) if len(parts) == 1 else None


@_rule(aten.constant_pad_nd.default)
def _pad(out: Value, x: Value, amounts: list[int], fill: float) -> Value:
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.rank - 1 - back
        start, stop = max(-before, 0), x.shape[axis] - max(-after, 0)
        parts = [x.slice(axis, start, stop)] if start < stop else []
        if before > 0:
            parts.insert(0, _filled(x, axis, before, fill))
        if after > 0:
            parts.append(_filled(x, axis, after, fill))
        x = cat(parts, axis).slice(axis, 0, out.shape[axis])
    return x


def _filled(x: Value, axis: int, size: int, fill: float) -> Value:
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return x.constant(torch.full(shape, fill).to(x.dtype))


@_rule(aten.flip.default)
def _flip(_: Value, x: Value, axes: list[int]) -> Value:
    for axis in axes if x.rank else ():
        x = x.take(axis, torch.arange(x.shape[axis]).flip(0))
    return x


@_rule(aten.select_scatter.default)
def _select_scatter(_: Value, x: Value, new: Value, axis: int, index: int) -> Value:
    axis, index = axis % x.rank, index % x.shape[axis]
    row = new.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return x.then(aten.slice_scatter.default, row, axis, index, index + 1, 1)


@_rule(aten.slice_scatter.default)
def _slice_scatter(
    _: Value, x: Value, new: Value, axis: int, start: int | None, stop: int | None, step: int
) -> Value:
    size, new = x.shape[axis], new.to(x.dtype)
    start, stop, step = slice(start, stop, step).indices(size)
    if start >= stop:
        return x
    if step > 1:
        sources = torch.arange(size)
        sources[start:stop:step] = size + torch.arange(new.shape[axis])
        return cat([x, new], axis).take(axis, sources)
    before = [x.slice(axis, 0, start)] if start else []
    after = [x.slice(axis, stop, size)] if stop < size else []
    return cat([*before, new, *after], axis)


@_rule(aten.diagonal.default, aten.unfold.default, aten.as_strided.default)
def _strided(out: Value, x: Value, *args: Any) -> Value:
    """Running the operator on the positions themselves shows where each value comes from."""
    count = math.prod(x.shape)
    sources = out.node.target(torch.arange(count).view(x.shape), *args)  # type: ignore[operator]
    return x.reshape(count).take(0, sources).reshape(*out.shape)
