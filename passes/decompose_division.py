"""Spell floor division, truncation and remainders so that whole quotients come out whole.

    x // y  ->  q = round(x / y); q - 1 where x - q * y and y differ in sign

The HTP's 6 / 3 may fall just short of 2, so flooring its quotient would give 1. Its integer
division truncates, but floors when the divisor is a constant power of two.
"""

from typing import Any

from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value

_rule = Rules()


def decompose_division(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(out: Value, x: Any, y: Any, mode: str | None) -> Value | None:
    if out.node.meta.get("corrected_later"):
        return None
    x, y = _typed(out, x), _typed(out, y)
    if mode is None:
        return x / y
    return _divided(x, y, floor=mode == "floor")[0]


@_rule(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(out: Value, x: Any, y: Any) -> Value:
    return _divided(_typed(out, x), _typed(out, y), floor=True)[1]


@_rule(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(out: Value, x: Any, y: Any) -> Value:
    return _divided(_typed(out, x), _typed(out, y), floor=False)[1]


@_rule(aten.trunc.default)
def _trunc(_: Value, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    return (x < 0).where(x.then(aten.ceil.default), x.then(aten.floor.default))


def _divided(x: Value, y: Value, floor: bool) -> tuple[Value, Value]:
    """The quotient and the remainder, whose sign is the divisor's or else the dividend's."""
    if x.dtype.is_floating_point:
        near = (x / y).then(aten.round.default)
    else:
        near = x.call(aten.div.Tensor_mode, x, y, rounding_mode="trunc")
        near.node.meta["corrected_later"] = True
    rest = x - near * y
    signed = y if floor else x
    overshot = ((rest < 0) & (signed > 0)) | ((rest > 0) & (signed < 0))
    if floor:
        return overshot.where(near - 1, near), overshot.where(rest + y, rest)
    step = near.then(aten.sign.default)
    return overshot.where(near - step, near), overshot.where(rest + step * y, rest)


def _typed(out: Value, operand: Any) -> Value:
    return operand.to(out.dtype) if isinstance(operand, Value) else out.constant(operand)
