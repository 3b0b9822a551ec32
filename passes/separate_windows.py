"""Resize and pool one axis at a time, where the HTP's own border rules are not PyTorch's.

    upsample_bilinear(x)  ->  rows @ x @ columns
    max_pool(x, dilated)  ->  amax(index_select(x, each window's positions)), for each axis

Each matrix is what PyTorch's own operator makes of an identity, so the borders are the same.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule

from qnn_export.graph import ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, only_first_used

_rule = Rules()


def separate_windows(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(*ops.RESIZES)
def _resize(out: Value, x: Value, sizes: list[int] | None, *rest: Any) -> Value | None:
    *options, factors = rest
    if not x.dtype.is_floating_point:
        return None
    for axis in range(2, x.rank):
        # The other axes are 2 wide: PyTorch's antialiased kernels are wrong for a width of 1.
        size, spatial = x.shape[axis], range(2, x.rank)
        identity = torch.eye(size).view(1, size, *(size if at == axis else 1 for at in spatial))
        identity = identity.expand(1, size, *(size if at == axis else 2 for at in spatial))
        own_sizes = sizes and [sizes[at - 2] if at == axis else 2 for at in spatial]
        own_factors = factors and [factors[at - 2] if at == axis else 1.0 for at in spatial]
        resized = out.node.target(identity, own_sizes, *options, own_factors)  # type: ignore[operator]
        x = _mixed(x, axis, resized.movedim(axis, 2).reshape(size, out.shape[axis], -1)[..., 0])
    return x


@_rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_average(_: Value, x: Value, sizes: list[int]) -> Value:
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        x = _mixed(x, axis, F.adaptive_avg_pool1d(torch.eye(x.shape[axis]), size))
    return x


@_rule(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _average(
    out: Value, x: Value, kernel: list[int], stride: list[int], *rest: Any
) -> Value | None:
    padding, ceil_mode, count_padding, divisor = rest
    if not x.dtype.is_floating_point:
        return None
    count = 2 if out.node.target is aten.avg_pool2d.default else 3
    for axis, size, step, pad in _by_axis(x, count, kernel, stride or kernel, padding):
        matrix = F.avg_pool1d(torch.eye(x.shape[axis]), size, step, pad, ceil_mode, count_padding)
        x = _mixed(x, axis, (matrix > 0).float() if divisor else matrix)
    return x / divisor if divisor else x


@_rule(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def _maximum(
    out: Value, x: Value, kernel: list[int], stride: list[int], *rest: Any
) -> tuple[Value] | None:
    padding, dilation, ceil_mode = rest
    if not only_first_used(out):
        return None
    count = 2 if out.node.target is aten.max_pool2d_with_indices.default else 3
    windows = _by_axis(x, count, kernel, stride or kernel, padding, dilation)
    axes = [
        (axis, F.max_pool1d(torch.eye(x.shape[axis]), size, step, pad, gap, ceil_mode) > 0)
        for axis, size, step, pad, gap in windows
    ]
    if not all(members.any(0).all() for _, members in axes):
        return None  # a window that holds only padding is minus infinity
    for axis, members in axes:
        x = _largest(x, axis, members)
    return (x,)


@_rule(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_maximum(out: Value, x: Value, sizes: list[int]) -> tuple[Value] | None:
    if not only_first_used(out):
        return None
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
        x = _largest(x, axis, F.adaptive_avg_pool1d(torch.eye(x.shape[axis]), size) > 0)
    return (x,)


def _by_axis(x: Value, count: int, *settings: int | list[int]) -> list[tuple[int, ...]]:
    lists = ([each] if isinstance(each, int) else list(each) for each in settings)
    spread = (each * (count // len(each)) for each in lists)
    return list(zip(range(x.rank - count, x.rank), *spread, strict=True))


def _mixed(x: Value, axis: int, matrix: torch.Tensor) -> Value:
    """`matrix[i, j]` is the share of input `i` in output `j`."""
    if ((matrix == 1).sum(0) == 1).all() and ((matrix != 0).sum(0) == 1).all():
        unchanged = torch.equal(matrix, torch.eye(len(matrix)))
        return x if unchanged else x.take(axis, matrix.argmax(0))
    shape = (*x.shape[:axis], matrix.shape[1], *x.shape[axis + 1 :])
    if axis == x.rank - 1:
        rows = x.reshape(1, math.prod(x.shape[:-1]), x.shape[-1])
        return (rows @ x.constant(matrix[None])).reshape(*shape)
    return (x.constant(matrix.T[None]) @ x.around(axis)).reshape(*shape)


def _largest(x: Value, axis: int, members: torch.Tensor) -> Value:
    """`members[i, j]` says whether input `i` is in window `j`. Short windows repeat a member."""
    windows = [column.nonzero().flatten() for column in members.T]
    taps = max(map(len, windows))
    sources = torch.stack([window[torch.arange(taps) % len(window)] for window in windows])
    outer, _, inner = x.around(axis).shape
    gathered = x.around(axis).take(1, sources).reshape(outer, len(windows), taps, inner)
    shape = (*x.shape[:axis], len(windows), *x.shape[axis + 1 :])
    return gathered.then(aten.amax.default, [2], True).reshape(*shape)
