"""Spell every normalization as one over the last axis, or as a scale and a shift.

group_norm(x[N, C, H, W], G)  ->  layer_norm(x[N, G, C / G * H * W]) * gain + bias
batch_norm(x, mean, var)      ->  x * scale + shift
"""

import math
from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, only_first_used

_rule = Rules()


def normalize_norms(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.layer_norm.default)
def _layer_norm(
    _: Value,
    x: Value,
    over: list[int],
    gain: Value | None,
    bias: Value | None,
    eps: float,
    *__: Any,
) -> Value | None:
    if len(over) == 1 and all(part.is_constant for part in (gain, bias) if part):
        return None
    return _affine(_standardized(x, math.prod(over), eps), gain, bias)


@_rule(aten.rms_norm.default)
def _rms_norm(
    _: Value, x: Value, over: list[int], gain: Value | None, eps: float | None
) -> Value | None:
    if len(over) == 1 and (not gain or gain.is_constant):
        return None
    rows = x.reshape(math.prod(x.shape) // math.prod(over), math.prod(over))
    normed = rows.then(aten.rms_norm.default, [rows.shape[1]], None, eps)
    return _affine(normed.reshape(*x.shape), gain, None)


@_rule(aten.native_group_norm.default)
def _group_norm(
    out: Value, x: Value, gain: Value | None, bias: Value | None, *sizes: Any
) -> tuple[Value] | None:
    _, channels, positions, groups, eps = sizes
    if not only_first_used(out):
        return None
    normed = _standardized(x, channels // groups * positions, eps)
    return (_affine(normed, _by_channel(gain, x), _by_channel(bias, x)),)


@_rule(aten._native_batch_norm_legit.no_stats)
def _batch_statistics(
    out: Value, x: Value, gain: Value | None, bias: Value | None, *rest: Any
) -> tuple[Value] | None:
    """Instance norm arrives as this, with its batch folded into the channels."""
    if not only_first_used(out):
        return None
    swap = (1, 0, *range(2, x.rank))
    normed = _standardized(x.permute(*swap), math.prod(x.shape) // x.shape[1], rest[-1])
    return (_affine(normed.permute(*swap), _by_channel(gain, x), _by_channel(bias, x)),)


@_rule(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(
    out: Value,
    x: Value,
    gain: Value | None,
    bias: Value | None,
    mean: Value,
    var: Value,
    *rest: Any,
) -> tuple[Value] | None:
    if not only_first_used(out):
        return None
    scale = _affine((var + rest[-1]).then(aten.rsqrt.default), gain, None)
    shift = _affine(-mean, scale, bias)
    return (_affine(x, _by_channel(scale, x), _by_channel(shift, x)),)


def _standardized(x: Value, width: int, eps: float) -> Value:
    if width == 1:
        return x.constant(torch.zeros(x.shape))
    rows = x.reshape(math.prod(x.shape) // width, width)
    return rows.then(aten.layer_norm.default, [width], None, None, eps).reshape(*x.shape)


def _affine(x: Value, gain: Value | None, bias: Value | None) -> Value:
    x = x * gain if gain else x
    return x + bias if bias else x


def _by_channel(values: Value | None, x: Value) -> Value | None:
    return values and values.reshape(x.shape[1], *(1,) * (x.rank - 2))
