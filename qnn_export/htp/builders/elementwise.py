"""Operators that work value by value."""

from typing import Any

from torch.fx import Node

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering, encoded, like
from qnn_export.htp.netlist import Tensor
from qnn_export.quantizer.grid import Float

_KINDS: dict[Any, str] = {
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
_MULTIPLY = 13  # QNN_OP_ELEMENT_WISE_BINARY_OPERATION_MULTIPLY


@builds(*_KINDS)
def elementwise(lower: Lowering, node: Node, *args: Any) -> Tensor:
    operands = [lower.read(node, arg) for arg in args if isinstance(arg, Node)]
    rank = len(nodes.shape(node))
    aligned = [lower.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in operands]
    if node.target is aten.mul.Tensor and not nodes.is_float(node):
        # Under its own name, the backend rejects an integer product in one process out of four.
        return lower.emit("ElementWiseBinary", aligned, lower.result(node), operation=_MULTIPLY)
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
        return lower.emit("Cast", [_truncated(lower, lower.convert(tensor, Float.HALF))], result)
    if not nodes.is_float(node):
        return tensor if tensor.dtype == result.dtype else lower.emit("Cast", [tensor], result)
    half = lower.emit("Cast", [tensor], encoded(tensor.shape, Float.HALF))
    return lower.convert(half, lower.quantized.encodings.results[node.name])


def _truncated(lower: Lowering, x: Tensor) -> Tensor:
    """The HTP's cast rounds to nearest if the compiler fuses it with a later one."""

    def apply(kind: str, *operands: Tensor) -> Tensor:
        return lower.emit(f"ElementWise{kind}", list(operands), like(x, x.shape))

    return apply("Multiply", apply("Floor", apply("Abs", x)), apply("Sign", x))
