"""Turn each way of masking a softmax into a choice, so that the fill cannot swamp the scores.

    softmax(x + mask)             ->  softmax(where(mask > -5000, x + bias, -inf))
    softmax(where(hide, -1e9, x)) ->  softmax(where(not hide, x, -inf))

`bias` is the mask where it hides nothing. A sum is a mask if a huge constant goes into one term,
or if calibration saw a huge negative value in an input that does.
"""

import math
from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph import nodes, ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value

_HIDING = 1e4
# Adding this much to a score leaves nothing of it, so a row that is all hidden becomes uniform.
_ABSORBING = 1e7
_VIEWS = (aten.reshape.default, aten.permute.default, aten.expand.default, aten.slice.Tensor)
_PRODUCTS = (aten.mul.Tensor, aten.mul.Scalar)
_CARRIERS = (*_VIEWS, *_PRODUCTS, aten.add.Tensor, aten.sub.Tensor, aten.where.self)
_DEEPEST = 12  # masks are built in a few steps; a residual stream need not be searched
_rule = Rules()


def normalize_masks(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten._softmax.default)
def _softmax(out: Value, x: Value, axis: int, _: bool) -> None:
    if x.rank and (split := _split(x, axis % x.rank - x.rank)):
        keep, scores = split
        out.node.update_arg(0, keep.where(scores.expand(*x.shape), -math.inf).node)


def _split(x: Value, axis: int) -> tuple[Value, Value] | None:
    """`x` as which scores count, and those scores. None if nothing is hidden."""
    if choice := x.arguments(aten.where.self):
        condition, chosen, otherwise = choice
        if _hides_all(chosen) or _hides_all(otherwise):
            keep, scores = (condition, chosen) if _hides_all(otherwise) else (~condition, otherwise)
            inner = _split(scores, axis)
            return (keep & inner[0], inner[1]) if inner else (keep, scores)
    elif (terms := x.arguments(aten.add.Tensor)) and terms[2] == 1:
        for scores, mask in (terms[:2], terms[1::-1]):
            if not isinstance(scores, Value):
                continue
            if isinstance(mask, Value) and _depth(mask) >= _HIDING and not _is_scores(mask):
                return _split(add_mask(scores, mask, axis), axis)
            if inner := _split(scores, axis):
                return inner[0], inner[1] + mask
    elif (scaled := x.arguments(*_PRODUCTS, aten.div.Tensor)) and _is_positive(scaled[1]):
        if inner := _split(scaled[0], axis):
            return inner[0], inner[1].then(x.node.target, scaled[1])
    elif (view := x.arguments(aten.reshape.default)) and axis == -1:
        same_rows = view[0].shape[-1:] == x.shape[-1:]
        if same_rows and (inner := _split(view[0], axis)):
            keep, scores = (part.expand(*view[0].shape).reshape(*x.shape) for part in inner)
            return keep, scores
    return None


def add_mask(scores: Value, mask: Value, axis: int) -> Value:
    """`scores + mask`, as a softmax along the negative `axis` sees it."""
    absorbs = _depth(mask) >= _ABSORBING
    if mask.is_constant:
        values = mask.tensor.reshape((1,) * (-axis - mask.rank) + mask.shape)
        values = values if absorbs else values - values.amax(axis, keepdim=True)
        kept = values > -_HIDING / 2
        offsets = values.where(kept, 0)
        scores = scores + mask.constant(offsets) if offsets.any() else scores
        return mask.constant(kept).where(scores, -math.inf)
    choice = mask.arguments(aten.where.self)
    if absorbs and choice and _is_zero(choice[1]) and _hides_all(choice[2]):
        return choice[0].where(scores, -math.inf)
    mask = _tamed(mask).with_rank(max(mask.rank, -axis))
    if not absorbs:
        mask = mask - mask.then(aten.amax.default, [axis], True)
    keep = mask > -_HIDING / 2
    bias = keep.where(mask, 0.0)
    bias.node.meta["needs_float"] = True  # no one grid holds both the fill and a fine bias
    return keep.where(scores + bias, -math.inf)


def visible_rows(mask: Value) -> Value | None:
    """Whether each row of an attention mask shows anything. None if every row surely does."""
    if mask.is_constant:
        shown = mask.tensor if mask.dtype == torch.bool else mask.tensor > -math.inf
        rows = shown.any(-1, keepdim=True)
        return None if rows.all() else mask.constant(rows)
    if mask.dtype != torch.bool:
        if _depth(mask) < math.inf:
            return None
        mask = _tamed(mask) > -_HIDING / 2
    return mask.then(aten.any.dim, -1, True)


def _depth(x: Any, steps: int = _DEEPEST) -> float:
    """The size of the largest fill that goes into `x`."""
    if not isinstance(x, Value):
        return abs(x) if isinstance(x, int | float) else 0.0
    if not x.dtype.is_floating_point or not steps:
        return 0.0
    if x.is_constant:
        return float(x.tensor.abs().max())
    if x.node.op == "placeholder":
        return max(-nodes.observed(x.node)[0], 0.0)
    return max((_depth(part, steps - 1) for part in _operands(x)), default=0.0)


def _is_scores(x: Value, steps: int = _DEEPEST) -> bool:
    """Whether the term is more than a mask: masked scores, or values that are simply large."""
    if x.is_constant:
        return bool(x.tensor.max() >= _HIDING / 2)
    if x.node.target in (aten.matmul.default, aten.bmm.default, aten.linear.default, *ops.WEIGHTED):
        return True
    if nodes.observed(x.node)[1] >= _HIDING / 2:
        return True
    parts = (part for part in _operands(x) if isinstance(part, Value) and not part.is_constant)
    return bool(steps) and any(_is_scores(part, steps - 1) for part in parts)


def _tamed(x: Any, steps: int = _DEEPEST) -> Any:
    """`x` computed with fills that fp16 holds: there, finfo.min times zero is not zero."""
    if _depth(x, steps) <= _HIDING:
        return x
    if not isinstance(x, Value):
        return math.copysign(_HIDING, x)
    if x.is_constant:
        return x.constant(x.tensor.clamp(-_HIDING, _HIDING))
    if x.node.op == "placeholder":
        tamed = x.at_least(-_HIDING)
        tamed.node.meta["needs_float"] = True
        return tamed
    operands = _operands(x)
    rest = x.arguments(x.node.target)[len(operands) : len(x.node.args)]
    tamed_operands = (_tamed(part, steps - 1) for part in operands)
    return x.call(x.node.target, *tamed_operands, *rest, **x.node.kwargs)


def _operands(x: Value) -> list[Any]:
    count = 1 if x.node.target in _VIEWS else 3 if x.node.target is aten.where.self else 2
    return x.arguments(*_CARRIERS)[:count]


def _hides_all(x: Value) -> bool:
    return x.is_constant and bool((x.tensor <= -_HIDING).all())


def _is_zero(x: Value) -> bool:
    return x.is_constant and not x.tensor.any()


def _is_positive(x: Any) -> bool:
    """A factor under which a fill still hides."""
    return isinstance(x, int | float) and 0.01 <= x <= 100
