"""Make each matrix product a linear layer, or a product of two tensors of one rank up to 4.

addmm(b, x, constant)    ->  linear(x, constant.T) + b
matmul(a[K], b[2, K, N]) ->  reshape(matmul(a[1, 1, K], b[2, K, N]), [2, N])
"""

import math

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value

_rule = Rules()


def normalize_matmul(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.addmm.default)
def _addmm(_: Value, bias: Value, x: Value, y: Value, beta: float, alpha: float) -> Value:
    product = x @ y if alpha == 1 else (x @ y) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@_rule(aten.mm.default, aten.bmm.default)
def _product(_: Value, x: Value, y: Value) -> Value:
    return x @ y


@_rule(aten.linear.default)
def _linear(_: Value, x: Value, weight: Value, bias: Value | None) -> Value | None:
    if not weight.is_constant or weight.rank != 2 or not x.dtype.is_floating_point:
        product = x @ weight.permute(*reversed(range(weight.rank)))
        return product + bias if bias else product
    if bias and not (bias.is_constant and bias.shape == weight.shape[:1]):
        return x.then(aten.linear.default, weight, None) + bias
    return None


@_rule(aten.matmul.default)
def _matmul(out: Value, x: Value, y: Value) -> Value | None:
    if y.is_constant and y.rank == 2 and y.dtype.is_floating_point:
        return x.then(aten.linear.default, y.constant(y.tensor.T), None)
    if x.rank == 1 or y.rank == 1:
        x, y = x.with_rank(max(x.rank, 2)), y.reshape(*y.shape, 1) if y.rank == 1 else y
        return (x @ y).reshape(*out.shape)
    if x.rank != y.rank:
        return x.with_rank(out.rank) @ y.with_rank(out.rank)
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    simple = all(part.shape[:-2] == batch or set(part.shape[:-2]) == {1} for part in (x, y))
    if simple and x.rank <= 4:
        return None
    x, y = (_stacked(part, tuple(batch)) for part in (x, y))
    return (x @ y).reshape(*out.shape)


def _stacked(x: Value, batch: tuple[int, ...]) -> Value:
    """With one batch axis. A single matrix is left for the HTP to broadcast."""
    if set(x.shape[:-2]) != {1}:
        x = x.expand(*batch, *x.shape[-2:])
    return x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
