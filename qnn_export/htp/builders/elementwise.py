"""Operators that work value by value."""

from typing import Any

from torch.fx import Node

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering, encoded
from qnn_export.htp.netlist import Tensor
from qnn_export.quantizer.grid import Float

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
    aten.abs.default: "ElementWiseAbs",
    aten.sqrt.default: "ElementWiseSquareRoot",
    aten.rsqrt.default: "ElementWiseRsqrt",
    aten.exp.default: "ElementWiseExp",
    aten.log.default: "ElementWiseLog",
    aten.sin.default: "ElementWiseSin",
    aten.cos.default: "ElementWiseCos",
    aten.atan.default: "ElementWiseAtan",
    aten.floor.default: "ElementWiseFloor",
    aten.ceil.default: "ElementWiseCeil",
    aten.round.default: "ElementWiseRound",
    aten.sign.default: "ElementWiseSign",
    aten.maximum.default: "ElementWiseMaximum",
    aten.minimum.default: "ElementWiseMinimum",
    aten.eq.Tensor: "ElementWiseEqual",
    aten.ne.Tensor: "ElementWiseNotEqual",
    aten.lt.Tensor: "ElementWiseLess",
    aten.le.Tensor: "ElementWiseLessEqual",
    aten.gt.Tensor: "ElementWiseGreater",
    aten.ge.Tensor: "ElementWiseGreaterEqual",
    aten.logical_and.default: "ElementWiseAnd",
    aten.logical_or.default: "ElementWiseOr",
    aten.logical_xor.default: "ElementWiseXor",
    aten.logical_not.default: "ElementWiseNot",
    aten.div.Tensor_mode: "ElementWiseDivide",  # the passes leave only that of integers
}


@builds(*_KINDS)
def elementwise(lower: Lowering, node: Node, *args: Any) -> Tensor:
    operands = [lower.read(node, arg) for arg in args if isinstance(arg, Node)]
    rank = len(nodes.shape(node))
    aligned = [lower.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in operands]
    return lower.emit(_KINDS[node.target], aligned, lower.result(node))


@builds(aten.hardtanh.default)
def clamp(lower: Lowering, node: Node, x: Node, low: float, high: float) -> Tensor:
    bounds = {"min_value": float(low), "max_value": float(high)}
    return lower.emit("ReluMinMax", [lower.read(node, x)], lower.result(node), **bounds)


@builds(aten._to_copy.default)
def cast(lower: Lowering, node: Node, x: Node, *_: object) -> Tensor:
    """Through fp16: a cast to or from a grid would copy the stored integers."""
    tensor, result = lower.read(node, x), lower.result(node)
    if nodes.is_float(x):
        return lower.emit("Cast", [lower.convert(tensor, Float.HALF)], result)
    if not nodes.is_float(node):
        return tensor if tensor.dtype == result.dtype else lower.emit("Cast", [tensor], result)
    half = lower.emit("Cast", [tensor], encoded(tensor.shape, Float.HALF))
    return lower.convert(half, lower.quantized.encodings.results[node.name])
