"""Fold a constant scale or shift of each channel, such as a batch norm, into the layer before it.

conv(x, w, b) * s + t  ->  conv(x, w * s, b * s + t)
"""

from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value

_rule = Rules()


def fold_channel_affine(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.mul.Tensor, aten.add.Tensor)
def _affine(out: Value, first: Any, second: Any, alpha: float = 1) -> Value | None:
    if alpha != 1 or not isinstance(first, Value) or not isinstance(second, Value):
        return None
    layer, term = (second, first) if first.is_constant else (first, second)
    arguments = layer.arguments(aten.convolution.default, aten.linear.default)
    if not arguments or not term.is_constant or len(layer.node.users) > 1:
        return None
    x, weight, bias, *geometry = arguments
    transposed = bool(geometry) and geometry[3]
    if transposed or not weight.is_constant or (bias and not bias.is_constant) or weight.rank < 2:
        return None
    axis = 1 if geometry else layer.rank - 1
    shape = (1,) * (out.rank - term.rank) + term.shape
    varies = {at for at, size in enumerate(shape) if size > 1}
    if out.shape != layer.shape or out.dtype != layer.dtype or not varies <= {axis}:
        return None
    values = term.tensor.flatten().expand(weight.shape[0])
    if not values.isfinite().all():
        return None
    offsets = bias.tensor if bias else torch.zeros(weight.shape[0], dtype=out.dtype)
    if out.node.target is aten.mul.Tensor:
        weight = out.constant(weight.tensor * values.view(-1, *[1] * (weight.rank - 1)))
        bias = bias and out.constant(offsets * values)
    else:
        bias = out.constant(offsets + values)
    folded = x.then(layer.node.target, weight, bias, *geometry)
    folded.node.meta = {**layer.node.meta}
    return folded
