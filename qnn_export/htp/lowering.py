"""Turn a quantized graph's nodes into QNN operators."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from qnn_export.errors import ExportError
from qnn_export.graph import nodes
from qnn_export.graph.ops import aten
from qnn_export.htp.netlist import Netlist, Op, Tensor
from qnn_export.quantizer.grid import Encoding, Float, Grid
from qnn_export.quantizer.simulation import Quantized
from qnn_export.quantizer.weights import dense

# The HTP computes with 32-bit integers; `wide_integers` says where those will not do.
_PLAIN_TYPES = {torch.bool: "BOOL_8", torch.int32: "INT_32", torch.int64: "INT_32"}
_INT32 = torch.iinfo(torch.int32)
_HIGHEST_RANK = 5


class Unsupported(ExportError):
    """A node that cannot run on the HTP. The message is the reason."""


def encoded(shape: Sequence[int], encoding: Encoding) -> Tensor:
    if isinstance(encoding, Grid):
        dtype = f"UFIXED_POINT_{encoding.bits}"
        return Tensor(tuple(shape), dtype, encoding.scale, encoding.zero_point)
    return Tensor(tuple(shape), "FLOAT_16" if encoding is Float.HALF else "FLOAT_32")


def like(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A new intermediate tensor with the type and encoding of `tensor`."""
    return replace(tensor, shape=tuple(shape), data=None, port=None)


class Lowering:
    """Builds one netlist. Builders call `read`, `result` and `emit`."""

    def __init__(self) -> None:
        self.netlist: Netlist = []
        self.tensors: dict[Node, Tensor] = {}
        self._converted: dict[tuple[Tensor, Encoding], Tensor] = {}
        self._inputs = self._outputs = 0
        self.quantized: Quantized

    def add_input(self, shape: Sequence[int], dtype: torch.dtype, held: Encoding | None) -> Tensor:
        if dtype == torch.int64:
            # The runtime gives a port its input's shape unless their ranks differ.
            rows = (1, math.prod(shape)) if len(shape) == 2 else (math.prod(shape),)
            tensor = Tensor((*rows, 2), "INT_32")
        elif dtype == torch.uint8 and not held:
            tensor = Tensor(_stored_shape(shape), "UINT_8")
        else:
            tensor = _tensor(shape, dtype, held)
        tensor.port = "input", self._inputs
        self._inputs += 1
        return self.reshape(self._saturated(tensor), shape) if dtype == torch.int64 else tensor

    def _saturated(self, words: Tensor) -> Tensor:
        """The nearest int32 to each int64, read as two words. The HTP's own cast would wrap."""
        shape, leading = (*words.shape[:-1], 1), [(0, size, 1) for size in words.shape[:-1]]

        def word(at: int) -> Tensor:
            ranges = np.array([*leading, (at, at + 1, 1)], np.int32)
            return self.emit("StridedSlice", [words], like(words, shape), ranges=ranges)

        def number(value: int) -> Tensor:
            return self.constant(torch.full((1,) * len(shape), value), None)

        def choose(test: str, first: Tensor, second: Tensor, *branches: Tensor) -> Tensor:
            holds = self.emit(f"ElementWise{test}", [first, second], Tensor(shape, "BOOL_8"))
            return self.emit("ElementWiseSelect", [holds, *branches], like(words, shape))

        low, high = word(0), word(1)
        sign_word = choose("Less", low, number(0), number(-1), number(0))
        nearest = choose("Less", high, number(0), number(_INT32.min), number(_INT32.max))
        return choose("Equal", high, sign_word, low, nearest)

    def add_output(self, tensor: Tensor) -> None:
        if tensor.port or tensor.data is not None:
            tensor = self.emit("Reshape", [tensor], like(tensor, tensor.shape))
        tensor.port = "output", self._outputs
        self._outputs += 1

    def add_node(self, node: Node, builder: Callable[..., Any]) -> None:
        rank = max(len(nodes.shape(each)) for each in (node, *node.all_input_nodes))
        if rank > _HIGHEST_RANK and node.target is not aten.reshape.default:
            raise Unsupported(f"the HTP has no tensors of rank {rank}")
        self.tensors[node] = builder(self, node, *nodes.arguments(node))

    def read(self, user: Node, operand: Node) -> Tensor:
        """The operand in the encoding that `user` computes in."""
        encoding = self.quantized.encodings.as_read(user, operand)
        if nodes.is_constant(operand):
            return self.constant(dense(self.value(operand)), encoding)
        tensor = self.tensors[operand]
        return self.convert(tensor, encoding) if encoding else tensor

    def value(self, constant: Node) -> Any:
        if not nodes.is_constant(constant):
            raise Unsupported(f"{constant.name} must be a constant")
        return self.quantized.constants[str(constant.target)]

    def constant(self, value: torch.Tensor, encoding: Encoding | None) -> Tensor:
        tensor = _tensor(value.shape, value.dtype, encoding)
        if value.dtype == torch.int64:
            value = value.clamp(_INT32.min, _INT32.max).int()
        tensor.data = (encoding.encode(value) if encoding else value).contiguous().numpy()
        return tensor

    def convert(self, tensor: Tensor, encoding: Encoding) -> Tensor:
        wanted = encoded(tensor.shape, encoding)
        if all(getattr(tensor, key) == getattr(wanted, key) for key in _ENCODING_FIELDS):
            return tensor
        if (tensor, encoding) not in self._converted:
            kind = _CONVERSIONS[tensor.scale is not None, wanted.scale is not None]
            self._converted[tensor, encoding] = self.emit(kind, [tensor], wanted)
        return self._converted[tensor, encoding]

    def result(self, node: Node) -> Tensor:
        encoding = self.quantized.encodings.results.get(node.name)
        return _tensor(nodes.shape(node), nodes.dtype(node), encoding)

    def emit(self, kind: str, inputs: list[Tensor], output: Tensor, **params: Any) -> Tensor:
        """Python integers and lists of them become uint32; give numpy values for other types."""
        typed = {name: _parameter(value) for name, value in params.items()}
        self.netlist.append(Op(kind, inputs, [output], typed))
        return output

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        shape = _stored_shape(shape)
        if tensor.shape == shape:
            return tensor
        if tensor.data is not None:
            return replace(tensor, shape=shape)
        return self.emit("Reshape", [tensor], like(tensor, shape))

    def permute(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        shape = [tensor.shape[axis] for axis in order]
        if [axis for axis in order if tensor.shape[axis] > 1] == sorted(
            axis for axis in order if tensor.shape[axis] > 1
        ):
            return self.reshape(tensor, shape)
        return self.emit("Transpose", [tensor], like(tensor, shape), perm=list(order))


_ENCODING_FIELDS = ("dtype", "scale", "zero_point")
# By whether the source and the result are quantized.
_CONVERSIONS = {
    (True, True): "Convert",
    (True, False): "Dequantize",
    (False, True): "Quantize",
    (False, False): "Cast",
}


def output_order(netlist: Netlist) -> list[int]:
    """The runtime returns outputs in the order that they are computed: each one's position."""
    ports = (tensor.port for op in netlist for tensor in op.outputs)
    return [port[1] for port in ports if port]


def _stored_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """A tensor of too high a rank is held flat, so it can still be reshaped, taken or given."""
    return (math.prod(shape),) if len(shape) > _HIGHEST_RANK else tuple(shape)


def _tensor(shape: Sequence[int], dtype: torch.dtype, encoding: Encoding | None) -> Tensor:
    shape = _stored_shape(shape)
    if encoding:
        return encoded(shape, encoding)
    if dtype not in _PLAIN_TYPES:
        raise Unsupported(f"the HTP has no {dtype}")
    return Tensor(tuple(shape), _PLAIN_TYPES[dtype])


def _parameter(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value
    if isinstance(value, bool | float):
        return np.bool_(value) if isinstance(value, bool) else np.float32(value)
    return np.array(value, np.uint32)
