"""Operators that combine values along an axis."""

from typing import Any

import torch
from torch.fx import Node

from qnn_export.graph import nodes, ops
from qnn_export.graph.ops import aten
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering, Unsupported, like
from qnn_export.htp.netlist import Tensor
from qnn_export.quantizer.grid import Encoding, Float, Grid

_REDUCTIONS: dict[Any, str] = {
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
    tensor, result = lower.read(node, x), lower.result(node)
    last = len(tensor.shape) - 1
    if axis in (-1, last):
        return lower.emit("Softmax", [tensor], result, axis=last)
    swap = list(range(last + 1))  # the HTP takes only the last axis
    swap[axis], swap[last] = last, swap[axis]
    rows = lower.permute(tensor, swap)
    return lower.permute(lower.emit("Softmax", [rows], like(result, rows.shape), axis=last), swap)


@builds(aten.cumsum.default)
def cumsum(lower: Lowering, node: Node, x: Node, axis: int, *_: object) -> Tensor:
    params = {"axis": axis % len(nodes.shape(x)), "exclusive": False, "reverse": False}
    return lower.emit("CumulativeSum", [lower.read(node, x)], lower.result(node), **params)


@builds(aten.argmax.default, aten.argmin.default)
def position(lower: Lowering, node: Node, x: Node, axis: int, _: bool) -> Tensor:
    kind = "Argmax" if node.target is aten.argmax.default else "Argmin"
    tensor, axis = lower.read(node, x), axis % len(nodes.shape(x))
    kept = like(lower.result(node), (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :]))
    lower.emit(kind, [tensor], kept, axis=axis, keep_dims=True)
    return lower.reshape(kept, nodes.shape(node))


@builds(ops.top_indices)
def top_indices(lower: Lowering, node: Node, x: Node, k: int) -> Tensor:
    tensor, indices = lower.read(node, x), lower.result(node)
    lower.emit("TopK", [tensor], like(tensor, indices.shape), k=k)
    lower.netlist[-1].outputs.append(indices)
    return indices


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
