"""Spell every convolution as a plain 2-D one.

conv1d(x[N, C, L])        ->  conv2d(x[N, C, 1, L])
conv3d(x[N, C, D, H, W])  ->  conv2d(the kernel's depth taps of x, stacked as channels)
conv_transpose(x, w)      ->  conv(x with zeros between its values, flipped w)
"""

import math
from typing import NamedTuple

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat

_rule = Rules()


class _Geometry(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]


def convolution_to_2d(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.convolution.default)
def _convolution(
    out: Value,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _: list[int],
    groups: int,
) -> Value | None:
    axes = x.rank - 2
    # One number stands for all axes.
    geometry = _Geometry(
        *(list(each) * (axes // len(each)) for each in (stride, padding, dilation))
    )
    if not weight.is_constant:
        return None
    if bias and not bias.is_constant:
        plain = x.then(aten.convolution.default, weight, None, *out.node.args[3:])
        return plain + bias.reshape(bias.shape[0], *(1,) * axes)
    if transposed:
        return _transposed(out, x, weight.tensor, bias, geometry, groups)
    if axes == 1:
        image = x.reshape(*x.shape[:2], 1, x.shape[2])
        flat = _Geometry([1, *geometry.stride], [0, *geometry.padding], [1, *geometry.dilation])
        return _plain(image, weight.tensor.unsqueeze(2), bias, flat, groups).reshape(*out.shape)
    if axes == 3:
        return _volume(out, x, weight.tensor, bias, geometry, groups)
    out.node.args = (*out.node.args[:3], *geometry, *out.node.args[6:])
    return None


def _plain(
    x: Value, weight: torch.Tensor, bias: Value | None, geometry: _Geometry, groups: int
) -> Value:
    unpadded = [0] * (x.rank - 2)
    return x.then(
        aten.convolution.default, x.constant(weight), bias, *geometry, False, unpadded, groups
    )


def _volume(
    out: Value, x: Value, weight: torch.Tensor, bias: Value | None, geometry: _Geometry, groups: int
) -> Value:
    batch, channels, depth, height, width = x.shape
    (stride, padding, dilation), taps = (each[0] for each in geometry), weight.shape[2]
    x = _padded(x.reshape(batch, channels, depth, height * width), 2, padding, padding)
    sources = torch.arange(taps)[:, None] * dilation + torch.arange(out.shape[2]) * stride
    stacked = x.take(2, sources).reshape(batch, channels * taps, out.shape[2], height * width)
    images = stacked.permute(0, 2, 1, 3).reshape(-1, channels * taps, height, width)
    flat = _Geometry(*(each[1:] for each in geometry))
    planes = _plain(images, weight.flatten(1, 2), bias, flat, groups)
    planes = planes.reshape(batch, out.shape[2], out.shape[1], math.prod(out.shape[3:]))
    return planes.permute(0, 2, 1, 3).reshape(*out.shape)


def _transposed(
    out: Value, x: Value, weight: torch.Tensor, bias: Value | None, geometry: _Geometry, groups: int
) -> Value:
    axes = range(2, x.rank)
    for axis, stride, padding, dilation in zip(axes, *geometry, strict=True):
        size, reach = x.shape[axis], dilation * (weight.shape[axis] - 1)
        # Position `size` holds a zero, which fills the gaps and both borders.
        places = torch.arange(out.shape[axis] + reach) - (reach - padding)
        real = (places % stride == 0) & (places >= 0) & (places < size * stride)
        x = _padded(x, axis, 0, 1).take(axis, torch.where(real, places // stride, size))
    swapped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(axes))
    unstrided = _Geometry([1] * len(axes), [0] * len(axes), geometry.dilation)
    return _plain(x, swapped, bias, unstrided, groups)


def _padded(x: Value, axis: int, before: int, after: int) -> Value:
    def zeros(size: int) -> list[Value]:
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return [x.constant(torch.zeros(shape))] if size else []

    return cat([*zeros(before), x, *zeros(after)], axis)
