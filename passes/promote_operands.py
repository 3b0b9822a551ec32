"""Make PyTorch's implicit type conversions explicit, and keep each operator to types it has.

maximum(int, float)  ->  maximum(to(int, float32), float)
to(x, bool)          ->  x != 0     (the HTP's own cast makes negative numbers false)
mul(bool, bool)      ->  logical_and(bool, bool)
"""

from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph import ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat

_rule = Rules()
_ON_BOOLEANS: dict[Any, Any] = {
    aten.bitwise_and.Tensor: aten.logical_and.default,
    aten.bitwise_or.Tensor: aten.logical_or.default,
    aten.bitwise_xor.Tensor: aten.logical_xor.default,
    aten.bitwise_not.default: aten.logical_not.default,
    aten.mul.Tensor: aten.logical_and.default,
    aten.add.Tensor: aten.logical_or.default,
    aten.minimum.default: aten.logical_and.default,
    aten.maximum.default: aten.logical_or.default,
}


def promote_operands(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(*_ON_BOOLEANS, *ops.FLOAT_FUNCTIONS)
def _same_type(out: Value, *args: Any) -> Value | None:
    operands = [arg for arg in args if isinstance(arg, Value)]
    if out.dtype == torch.bool:
        return out.call(_ON_BOOLEANS[out.node.target], *operands)
    for position, operand in enumerate(operands):
        out.node.update_arg(position, operand.to(out.dtype).node)
    return None


@_rule(aten.where.self)
def _where(out: Value, condition: Value, chosen: Value, otherwise: Value) -> Value | None:
    if out.dtype == torch.bool:
        return (condition & chosen) | (~condition & otherwise)
    typed = condition.to(torch.bool), chosen.to(out.dtype), otherwise.to(out.dtype)
    out.node.args = tuple(operand.node for operand in typed)
    return None


@_rule(aten.cat.default)
def _cat(out: Value, parts: list[Value], axis: int) -> Value | None:
    if all(part.dtype == out.dtype for part in parts):
        return None
    return cat([part.to(out.dtype) for part in parts], axis)


@_rule(aten.index_select.default, aten.gather.default)
def _look_up(out: Value, x: Value, axis: int, index: Value, *_: Any) -> Value | None:
    if x.dtype != torch.bool:
        return None
    return x.to(torch.int32).then(out.node.target, axis, index).to(torch.bool)


@_rule(*ops.LOGIC)
def _logic(out: Value, *operands: Value) -> None:
    out.node.args = tuple(operand.to(torch.bool).node for operand in operands)


@_rule(*ops.COMPARISONS)
def _comparison(out: Value, first: Value, second: Value) -> None:
    if first.dtype == torch.bool:
        out.node.args = first.to(torch.int32).node, second.to(torch.int32).node


@_rule(aten._to_copy.default)
def _cast(out: Value, x: Value, *_: Any) -> Value | None:
    return x.differs(x.constant(0)) if out.dtype == torch.bool else None


@_rule(aten.neg.default, aten.relu.default, *ops.ROUNDINGS)
def _on_integers(out: Value, x: Value) -> Value | None:
    if x.dtype not in (torch.int32, torch.int64):
        return None
    if out.node.target is aten.neg.default:
        return 0 - x
    if out.node.target is aten.sign.default:
        return x.at_least(-1).at_most(1)
    return x.at_least(0) if out.node.target is aten.relu.default else x
