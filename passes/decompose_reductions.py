"""Spell every reduction with the few that the HTP has, each with one result and explicit axes.

max(x, dim)  ->  amax(x, [dim]), argmax(x, dim)
topk(x, k)   ->  i = top_indices(x, k); gather(x, i), i
var(x)       ->  mean((x - mean(x)) ** 2) * n / (n - 1)
"""

import math
import operator
from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph import ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat

_rule = Rules()
_OF_ALL: dict[Any, Any] = {
    aten.sum.default: aten.sum.dim_IntList,
    aten.mean.default: aten.mean.dim,
    aten.max.default: aten.amax.default,
    aten.min.default: aten.amin.default,
}


def decompose_reductions(module: GraphModule) -> None:
    _rule.apply(module)


def reduced_axes(x: Value, axes: int | list[int] | None) -> list[int]:
    """No axes stands for all of them."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted(axis % x.rank for axis in listed) if x.rank else []


@_rule(*_OF_ALL)
def _of_all(out: Value, x: Value, *_: Any) -> Value:
    return x.to(out.dtype).then(_OF_ALL[out.node.target], list(range(x.rank)), False).to(out.dtype)


@_rule(*ops.REDUCTIONS)
def _reduction(out: Value, x: Value, axes: list[int] | None, keep: bool, *_: Any) -> Value | None:
    if math.prod(x.shape) == math.prod(out.shape):
        return x.to(out.dtype).reshape(*out.shape)
    if out.dtype == torch.bool:
        return x.to(torch.int32).then(out.node.target, reduced_axes(x, axes), keep) > 0
    if out.node.target is aten.sum.dim_IntList and x.dtype in (torch.int32, torch.int64):
        # ExecuTorch's own sum adds integers as floats, but its running sum is exact.
        total = x.to(out.dtype)
        for axis in reduced_axes(x, axes):
            size = x.shape[axis]
            total = total.then(aten.cumsum.default, axis).slice(axis, size - 1, size)
        return total.to(out.dtype).reshape(*out.shape)
    out.node.args = x.to(out.dtype).node, reduced_axes(x, axes), keep
    return None


@_rule(aten.cumsum.default)
def _cumsum(out: Value, x: Value, *_: Any) -> None:
    out.node.update_arg(0, x.to(out.dtype).node)


@_rule(aten.any.default, aten.any.dim, aten.any.dims)
def _any(out: Value, x: Value, axes: int | list[int] | None = None, keep: bool = False) -> Value:
    truth = x if x.dtype == torch.bool else x.differs(0)
    if axes == []:  # here alone, no axes means none
        return truth.to(out.dtype)
    return truth.then(aten.amax.default, reduced_axes(x, axes), keep).to(out.dtype)


@_rule(aten.argmax.default, aten.argmin.default)
def _position(out: Value, x: Value, axis: int | None, _: bool) -> Value | None:
    if axis is not None:
        return None
    return x.reshape(math.prod(x.shape)).then(out.node.target, 0, True).reshape(*out.shape)


@_rule(aten.max.dim, aten.min.dim)
def _extreme(out: Value, x: Value, axis: int, keep: bool) -> tuple[Value, Value]:
    largest = out.node.target is aten.max.dim
    value, position = (aten.amax, aten.argmax) if largest else (aten.amin, aten.argmin)
    ordered = x.to(torch.int32) if x.dtype == torch.bool else x
    return x.then(value.default, [axis], keep), ordered.then(position.default, axis, keep)


@_rule(aten.topk.default)
def _topk(
    _: Value, x: Value, k: int, axis: int, largest: bool, *__: Any
) -> tuple[Value, ...] | None:
    if not x.rank or not k or not x.dtype.is_floating_point:
        return None
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    rows = x.permute(*order)
    indices = (rows if largest else -rows).then(ops.top_indices, k)
    return rows.then(aten.gather.default, -1, indices).permute(*order), indices.permute(*order)


@_rule(aten.sort.default)
def _sort(_: Value, x: Value, axis: int, descending: bool) -> tuple[Value, ...]:
    rows = x.around(axis)
    return tuple(part.reshape(*x.shape) for part in _first(rows, rows.shape[1], descending))


@_rule(aten.kthvalue.default)
def _kth(out: Value, x: Value, k: int, axis: int, _: bool) -> tuple[Value, ...]:
    shape = out.node.meta["val"][0].shape
    return tuple(part.slice(1, k - 1, k).reshape(*shape) for part in _first(x.around(axis), k))


@_rule(aten.median.dim)
def _median(out: Value, x: Value, axis: int, keep: bool) -> tuple[Value, ...]:
    return _kth(out, x, (x.around(axis).shape[1] + 1) // 2, axis, keep)


@_rule(aten.median.default)
def _median_of_all(_: Value, x: Value) -> Value:
    k = (math.prod(x.shape) + 1) // 2
    return _first(x.reshape(1, -1), k)[0].slice(1, k - 1, k).reshape()


def _first(rows: Value, k: int, descending: bool = False) -> list[Value]:
    """The first `k` values along axis 1 once it is sorted, and their positions."""
    both = rows.then(aten.topk.default, k, 1, descending)
    return [both.then(operator.getitem, part) for part in (0, 1)]


@_rule(aten.bucketize.Tensor)
def _bucket(out: Value, x: Value, borders: Value, _: bool, right: bool) -> Value:
    """Count the borders below each value."""
    x = x.reshape(*x.shape, 1)
    passed = ~(x < borders) if right else x > borders
    return passed.then(aten.sum.dim_IntList, [-1], False).to(out.dtype)


@_rule(aten.searchsorted.Tensor)
def _search(
    out: Value, borders: Value, x: Value, _: bool, right: bool, side: str | None, __: Value | None
) -> Value:
    """A count does not depend on the borders' order, so the sorter is not needed."""
    if borders.rank > 1:
        borders = borders.reshape(*borders.shape[:-1], 1, borders.shape[-1])
    return _bucket(out, x, borders, False, right or side == "right")


@_rule(aten.var.correction)
def _variance(
    _: Value, x: Value, axes: list[int] | None, correction: float | None, keep: bool
) -> Value | None:
    axes = reduced_axes(x, axes)
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = count - (1 if correction is None else correction)
    if freedom <= 0:
        return None
    centred = x - x.then(aten.mean.dim, axes, True)
    mean_square = (centred * centred).then(aten.mean.dim, axes, keep)
    return mean_square if freedom == count else mean_square * (count / freedom)


@_rule(aten.prod.default, aten.prod.dim_int)
def _product(out: Value, x: Value, *rest: Any) -> Value:
    whole = out.node.target is aten.prod.default
    x = (
        x.to(out.dtype).reshape(1, math.prod(x.shape), 1)
        if whole
        else x.to(out.dtype).around(rest[0])
    )
    while (size := x.shape[1]) > 1:
        half = size // 2
        odd = [x.slice(1, size - 1, size)] if size % 2 else []
        x = cat([x.slice(1, 0, half) * x.slice(1, half, 2 * half), *odd], 1)
    return x.reshape(*out.shape)


@_rule(aten._log_softmax.default)
def _log_softmax(_: Value, x: Value, axis: int, __: bool) -> Value:
    shifted = x - x.then(aten.amax.default, [axis], True)
    total = shifted.then(aten.exp.default).then(aten.sum.dim_IntList, [axis], True)
    return shifted - total.then(aten.log.default)
