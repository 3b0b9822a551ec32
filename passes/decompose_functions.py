"""Spell the functions that the HTP lacks with those that it has.

x ** 3        ->  x * x * x      (the HTP's power is wrong for negative bases)
softplus(x)   ->  relu(x) + log(1 + exp(-|x|))
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value

_LARGEST_WHOLE_POWER = 64
# The two forms of GELU differ by up to 5e-4, and the HTP has only the exact one.
_GELU_FORMS_DIFFER_BELOW = 0.25
_rule = Rules()


def decompose_functions(module: GraphModule) -> None:
    _rule.apply(module)


def _exp(x: Value) -> Value:
    return x.then(aten.exp.default)


def _log(x: Value) -> Value:
    return x.then(aten.log.default)


def _sqrt(x: Value) -> Value:
    return x.then(aten.sqrt.default)


def _erf(x: Value) -> Value:
    """A least-squares fit, within 5e-5."""
    x = x.then(aten.hardtanh.default, -3.5, 3.5)
    square = x * x
    return (x * (square * (square * -0.00181363 + 0.10414107) + 1.12812423)).then(aten.tanh.default)


def _asin(x: Value) -> Value:
    return 2 * (x / (1 + _sqrt((1 - x * x).at_least(0)))).then(aten.atan.default)


_FUNCTIONS: dict[Any, Callable[[Value], Value]] = {
    aten.reciprocal.default: lambda x: 1 / x,
    aten.log2.default: lambda x: _log(x) * (1 / math.log(2)),
    aten.log10.default: lambda x: _log(x) * (1 / math.log(10)),
    aten.log1p.default: lambda x: _log(x + 1),
    aten.expm1.default: lambda x: _exp(x) - 1,
    aten.exp2.default: lambda x: _exp(x * math.log(2)),
    aten.tan.default: lambda x: x.then(aten.sin.default) / x.then(aten.cos.default),
    aten.sinh.default: lambda x: (_exp(x) - _exp(-x)) * 0.5,
    aten.cosh.default: lambda x: (_exp(x) + _exp(-x)) * 0.5,
    aten.asin.default: _asin,
    aten.acos.default: lambda x: math.pi / 2 - _asin(x),
    aten.asinh.default: lambda x: x.then(aten.sign.default) * _log(abs(x) + _sqrt(x * x + 1)),
    aten.acosh.default: lambda x: _log(x + _sqrt(x * x - 1)),
    aten.atanh.default: lambda x: (_log(1 + x) - _log(1 - x)) * 0.5,
    aten.erf.default: _erf,
    aten.mish.default: lambda x: x * x.then(aten.softplus.default).then(aten.tanh.default),
}


@_rule(*_FUNCTIONS)
def _function(out: Value, x: Value) -> Value:
    return _FUNCTIONS[out.node.target](x.to(out.dtype))


@_rule(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor)
def _power(out: Value, x: Value, exponent: Any) -> Value | None:
    if isinstance(exponent, Value):
        if not exponent.is_constant or len(exponent.tensor.unique()) != 1:
            return None
        exponent = exponent.tensor.flatten()[0].item()
    x = x.to(out.dtype).expand(*out.shape)
    if abs(exponent) == 0.5:
        return x.then(aten.sqrt.default if exponent > 0 else aten.rsqrt.default)
    if not abs(exponent) <= _LARGEST_WHOLE_POWER or exponent != int(exponent):
        return None
    if exponent == 0:
        return out.constant(torch.ones(out.shape, dtype=out.dtype))
    if exponent < 0 and not out.dtype.is_floating_point:
        return None
    return _whole_power(x if exponent > 0 else 1 / x, abs(int(exponent)))


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


# Python's << and >>, under the names that ExecuTorch has kernels for.
_SHIFTS: dict[Any, Any] = {
    aten.__lshift__.Scalar: aten.bitwise_left_shift.Tensor_Scalar,
    aten.__lshift__.Tensor: aten.bitwise_left_shift.Tensor,
    aten.__rshift__.Scalar: aten.bitwise_right_shift.Tensor_Scalar,
    aten.__rshift__.Tensor: aten.bitwise_right_shift.Tensor,
}


@_rule(*_SHIFTS)
def _shift(out: Value, x: Value, bits: Any) -> Value:
    return x.then(_SHIFTS[out.node.target], bits)


@_rule(aten.atan2.default)
def _atan2(out: Value, y: Value, x: Value) -> Value:
    """From the first octant, where the quotient stays between 0 and 1."""
    y, x = y.to(out.dtype), x.to(out.dtype)
    rise, run = abs(y), abs(x)
    longer = rise.at_least(run)
    angle = (rise.at_most(run) / (longer > 0).where(longer, 1.0)).then(aten.atan.default)
    angle = (rise > run).where(math.pi / 2 - angle, angle)
    angle = (x < 0).where(math.pi - angle, angle)
    return (y < 0).where(-angle, angle)


@_rule(aten.gelu.default)
def _gelu(out: Value, x: Value, form: str) -> Value | None:
    peak = max(map(abs, nodes.observed(out.node)))
    if form != "tanh" or not 0 < peak < _GELU_FORMS_DIFFER_BELOW:
        return None
    inner = x * (x * x * 0.044715 + 1) * (2 * math.sqrt(2 / math.pi))
    return x * inner.then(aten.sigmoid.default)


@_rule(aten.softplus.default)
def _softplus(_: Value, x: Value, beta: float, threshold: float) -> Value:
    scaled = x if beta == 1 else x * beta
    smooth = scaled.then(aten.relu.default) + _log(_exp(-abs(scaled)) + 1)
    smooth = smooth if beta == 1 else smooth * (1 / beta)
    return smooth if threshold >= 15 else (scaled > threshold).where(x, smooth)


@_rule(aten.leaky_relu.default, aten.prelu.default)
def _leaky_relu(_: Value, x: Value, slope: Any) -> Value:
    if isinstance(slope, Value):
        slope = slope.reshape(*slope.shape, *(1,) * (x.rank - 2)) if x.rank else slope.reshape()
    elif 0 <= slope <= 1:
        return x.at_least(x * slope)
    return x.then(aten.relu.default) + x.at_most(0) * slope


@_rule(aten.elu.default)
def _elu(_: Value, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    below = x.at_most(0) if input_scale == 1 else x.at_most(0) * input_scale
    result = x.then(aten.relu.default) + (_exp(below) - 1) * alpha
    return result if scale == 1 else result * scale


@_rule(aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default)
def _clamp(out: Value, x: Value, low: Any, high: Any) -> Value | None:
    x = x.to(out.dtype)
    low, high = (None if bound in (-math.inf, math.inf) else bound for bound in (low, high))
    numbers = all(isinstance(bound, int | float) for bound in (low, high))
    if numbers and low < high and out.dtype.is_floating_point:
        plain = out.node.target is aten.hardtanh.default
        return None if plain else x.then(aten.hardtanh.default, low, high)
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)
