"""Operators that combine values along an axis."""

import torch
from torch.fx import Node

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering, Unsupported
from qnn_export.htp.netlist import Tensor
from qnn_export.quantizer.grid import Encoding, Float, Grid

_REDUCTIONS = {
    aten.amin.default: "ReduceMin",
    aten.amax.default: "ReduceMax",
    aten.sum.dim_IntList: "ReduceSum",
    aten.mean.dim: "ReduceMean",
}


@builds(*_REDUCTIONS)
def reduce(
    lower: Lowering, node: Node, x: Node, axes: list[int] | None, keep: bool, *_: object
) -> Tensor:
    rank = max(len(nodes.shape(x)), 1)
    axes = sorted(axis % rank for axis in axes or range(rank))
    kind = _REDUCTIONS[node.target]
    return lower.emit(kind, [lower.read(node, x)], lower.result(node), axes=axes, keep_dims=keep)


@builds(aten._softmax.default)
def softmax(lower: Lowering, node: Node, x: Node, axis: int, _: bool) -> Tensor:
    axis %= len(nodes.shape(x))
    return lower.emit("Softmax", [lower.read(node, x)], lower.result(node), axis=axis)


@builds(aten.matmul.default)
def matmul(lower: Lowering, node: Node, first: Node, second: Node) -> Tensor:
    operands = [lower.read(node, first), lower.read(node, second)]
    return lower.emit("MatMul", operands, lower.result(node))


@builds(aten.rms_norm.default)
def rms_norm(
    lower: Lowering, node: Node, x: Node, over: list[int], gain: Node | None, eps: float | None
) -> Tensor:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _norm("RmsNorm", lower, node, x, over, gain, None, eps)


@builds(aten.layer_norm.default)
def layer_norm(
    lower: Lowering,
    node: Node,
    x: Node,
    over: list[int],
    gain: Node | None,
    bias: Node | None,
    eps: float,
    _: bool,
) -> Tensor:
    return _norm("LayerNorm", lower, node, x, over, gain, bias, eps)


def _norm(
    kind: str,
    lower: Lowering,
    node: Node,
    x: Node,
    over: list[int],
    gain: Node | None,
    bias: Node | None,
    eps: float,
) -> Tensor:
    if len(over) != 1:
        raise Unsupported("the HTP normalizes only the last axis")
    tensor, result = lower.read(node, x), lower.result(node)
    encoding = lower.quantized.encodings.results[node.name]
    unit: Encoding = Float.HALF
    if isinstance(encoding, Grid):
        unit = Grid.covering(0, 1, encoding.bits, symmetric=kind == "LayerNorm")
    operands = [
        tensor,
        lower.read(node, gain) if gain else lower.constant(torch.ones(over), unit),
        lower.read(node, bias) if bias else lower.constant(torch.zeros(over), unit),
    ]
    return lower.emit(kind, operands, result, epsilon=float(eps), axes=[len(tensor.shape) - 1])
