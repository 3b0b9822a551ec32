"""Turn Python numbers into constants, and give both operands the type that PyTorch computes in.

mul(int_tensor, 0.5)  ->  mul(to(int_tensor, float32), constant(0.5))
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import Rewrite

_COMPARISONS = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
_TENSOR_FORM: dict[Any, Any] = {
    overload: packet.Tensor
    for packet in (aten.add, aten.sub, aten.mul, aten.div, *_COMPARISONS)
    for overload in (packet.Tensor, packet.Scalar)
} | dict.fromkeys(
    (aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar), aten.pow.Tensor_Tensor
)


def lift_scalars(module: GraphModule) -> None:
    for node in nodes.calls(module.graph, *_TENSOR_FORM):
        first, second, *alpha = nodes.arguments(node)
        common = nodes.dtype(node)
        if node.target.overloadpacket in _COMPARISONS:  # type: ignore[union-attr]
            values = (x.meta["val"] if isinstance(x, Node) else x for x in (first, second))
            common = torch.result_type(*values)
        rewrite = Rewrite(node)
        first, second = _as_tensor(rewrite, first, common), _as_tensor(rewrite, second, common)
        if alpha and alpha[0] != 1:
            second = rewrite.call(aten.mul.Tensor, second, _as_tensor(rewrite, alpha[0], common))
        node.target, node.args, node.kwargs = _TENSOR_FORM[node.target], (first, second), {}


def _as_tensor(rewrite: Rewrite, operand: Node | float, dtype: torch.dtype) -> Node:
    if not isinstance(operand, Node):
        return rewrite.constant(torch.tensor(operand, dtype=dtype))
    if nodes.dtype(operand) == dtype:
        return operand
    return rewrite.call(aten._to_copy.default, operand, dtype=dtype)
