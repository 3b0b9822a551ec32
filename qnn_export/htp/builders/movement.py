"""Operators that only move values."""

import numpy as np
from torch.fx import Node

from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering
from qnn_export.htp.netlist import Tensor


@builds(aten.reshape.default)
def reshape(lower: Lowering, node: Node, x: Node, _: list[int]) -> Tensor:
    return lower.reshape(lower.read(node, x), nodes.shape(node))


@builds(aten.permute.default)
def permute(lower: Lowering, node: Node, x: Node, order: list[int]) -> Tensor:
    return lower.permute(lower.read(node, x), [axis % len(order) for axis in order])


@builds(aten.slice.Tensor)
def slice_(
    lower: Lowering, node: Node, x: Node, axis: int, start: int, stop: int, step: int
) -> Tensor:
    tensor = lower.read(node, x)
    if nodes.shape(node) == tensor.shape:
        return tensor
    ranges = np.array([(0, size, 1) for size in tensor.shape], np.int32)
    ranges[axis] = start, stop, step
    return lower.emit("StridedSlice", [tensor], lower.result(node), ranges=ranges)


@builds(aten.expand.default, aten.repeat.default)
def tile(lower: Lowering, node: Node, x: Node, *_: object) -> Tensor:
    tensor, shape = lower.read(node, x), nodes.shape(node)
    tensor = lower.reshape(tensor, (1,) * (len(shape) - len(tensor.shape)) + tensor.shape)
    if tensor.shape == shape:
        return tensor
    multiples = [after // before for after, before in zip(shape, tensor.shape, strict=True)]
    return lower.emit("Tile", [tensor], lower.result(node), multiples=multiples)


@builds(aten.cat.default)
def cat(lower: Lowering, node: Node, parts: list[Node], axis: int) -> Tensor:
    tensors = [lower.read(node, part) for part in parts]
    if len(tensors) == 1:
        return tensors[0]
    return lower.emit("Concat", tensors, lower.result(node), axis=axis % len(nodes.shape(node)))


@builds(aten.index_select.default)
def index_select(lower: Lowering, node: Node, x: Node, axis: int, index: Node) -> Tensor:
    operands = [lower.read(node, x), lower.read(node, index)]
    axis %= len(nodes.shape(x))
    return lower.emit("Gather", operands, lower.result(node), axis=np.int32(axis))


@builds(aten.gather.default)
def gather(lower: Lowering, node: Node, x: Node, axis: int, index: Node, _: bool) -> Tensor:
    operands = [lower.read(node, x), lower.read(node, index)]
    axis %= len(nodes.shape(x))
    return lower.emit("GatherElements", operands, lower.result(node), axis=axis)
