"""Operators that work value by value."""

from typing import Any

from torch.fx import Node

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering
from qnn_export.htp.netlist import Tensor

_KINDS = {
    aten.add.Tensor: "ElementWiseAdd",
    aten.sub.Tensor: "ElementWiseSubtract",
    aten.mul.Tensor: "ElementWiseMultiply",
    aten.div.Tensor: "ElementWiseDivide",
    aten.pow.Tensor_Tensor: "ElementWisePower",
    aten.where.self: "ElementWiseSelect",
    aten.neg.default: "ElementWiseNeg",
    aten.sigmoid.default: "Sigmoid",
    aten.tanh.default: "Tanh",
    aten.relu.default: "Relu",
    aten.gelu.default: "Gelu",
}


@builds(*_KINDS)
def elementwise(lower: Lowering, node: Node, *args: Any) -> Tensor:
    operands = [lower.read(node, arg) for arg in args if isinstance(arg, Node)]
    rank = len(nodes.shape(node))
    aligned = [lower.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in operands]
    return lower.emit(_KINDS[node.target], aligned, lower.result(node))
