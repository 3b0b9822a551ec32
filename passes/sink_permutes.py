"""Stay channels-last between convolutions, by moving each change of layout later until it cancels.

permute(relu(permute(x, to_first)), to_last)  ->  relu(x)
"""

from typing import Any

from torch.fx import GraphModule

from qnn_export.graph import ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat
from qnn_export.passes.channels_last import TO_FIRST, TO_LAST

_rule = Rules()


def sink_permutes(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.permute.default)
def _merge(_: Value, x: Value, order: list[int]) -> Value | None:
    if inner := x.arguments(aten.permute.default):
        return inner[0].permute(*(inner[1][axis] % x.rank for axis in order))
    return None


@_rule(*ops.ELEMENTWISE)
def _elementwise(out: Value, *args: Any) -> Value | None:
    args = args[: len(out.node.args)]
    if out.rank != 4 or not _worth_moving([arg for arg in args if isinstance(arg, Value)]):
        return None
    moved = (_last(arg) if isinstance(arg, Value) else arg for arg in args)
    return out.call(out.node.target, *moved, **out.node.kwargs).permute(*TO_FIRST)


@_rule(aten.cat.default)
def _cat(out: Value, parts: list[Value], axis: int) -> Value | None:
    if not _worth_moving(parts):
        return None
    return cat([_last(part) for part in parts], TO_FIRST[axis]).permute(*TO_FIRST)


@_rule(aten.slice.Tensor, aten.index_select.default)
def _along_axis(out: Value, x: Value, axis: int, *rest: Any) -> Value | None:
    source = _source(x)
    return source and source.then(out.node.target, TO_FIRST[axis], *rest).permute(*TO_FIRST)


@_rule(*ops.REDUCTIONS)
def _reduction(out: Value, x: Value, axes: list[int], keep: bool, *_: Any) -> Value | None:
    source = _source(x)
    if not source or not axes or x.dtype != out.dtype:
        return None
    reduced = source.then(out.node.target, sorted(TO_FIRST[axis] for axis in axes), True)
    return reduced.permute(*TO_FIRST).reshape(*out.shape)


def _source(x: Value) -> Value | None:
    """The channels-last tensor of which `x` is the channels-first form."""
    inner = x.arguments(aten.permute.default)
    return inner[0] if inner and tuple(inner[1]) == TO_FIRST else None


def _worth_moving(operands: list[Value]) -> bool:
    """Whether it needs no new transpose. An operand with one long axis is only reshaped."""
    free = (x.is_constant or _source(x) or sum(n > 1 for n in x.shape) <= 1 for x in operands)
    return any(map(_source, operands)) and all(free)


def _last(x: Value) -> Value:
    return _source(x) or (x.with_rank(4).permute(*TO_LAST) if x.rank else x)
