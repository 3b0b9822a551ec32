"""Fuse an RMS norm that is spelled out. Its squares fit neither fp16 nor one grid.

x * rsqrt(mean(x ** 2, -1) + eps)  ->  rms_norm(x, eps)
"""

from typing import Any

from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value

_rule = Rules()


def fuse_rms_norm(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.mul.Tensor)
def _product(out: Value, first: Any, second: Any) -> Value | None:
    return _fused(first, second, aten.rsqrt.default) or _fused(second, first, aten.rsqrt.default)


@_rule(aten.div.Tensor)
def _quotient(out: Value, x: Any, root: Any) -> Value | None:
    return _fused(x, root, aten.sqrt.default)


def _fused(x: Any, root: Any, function: Any) -> Value | None:
    if not isinstance(x, Value) or not isinstance(root, Value) or not root.arguments(function):
        return None
    mean, eps = root.arguments(function)[0], 0.0
    if terms := mean.arguments(aten.add.Tensor):
        mean, eps, alpha = terms
        if alpha != 1 or not isinstance(eps, float) or not isinstance(mean, Value):
            return None
    reduction = mean.arguments(aten.mean.dim)
    if not reduction or reduction[1] not in ([-1], [x.rank - 1]) or not reduction[2]:
        return None
    squares = reduction[0].node
    forms = (aten.pow.Tensor_Scalar, (x.node, 2)), (aten.mul.Tensor, (x.node, x.node))
    if (squares.target, squares.args) not in forms or not x.dtype.is_floating_point:
        return None
    return x.then(aten.rms_norm.default, [x.shape[-1]], None, eps)
