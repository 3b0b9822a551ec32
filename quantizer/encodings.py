"""Choose every tensor's encoding from its observed range and its operator's precision."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from qnn_export.graph import nodes, ops
from qnn_export.graph.ops import aten
from qnn_export.quantizer.grid import Encoding, Float, Grid, encoding_from_json, encoding_to_json
from qnn_export.quantizer.ranges import Range

Precision = int | Float  # 8 or 16 bits on a grid, or floating point
_PROBABILITIES = (aten._softmax.default, aten.sigmoid.default)
_NORMS = (aten.layer_norm.default, aten.rms_norm.default)


@dataclass
class Encodings:
    """Keyed by node name, so they fit every shape of one graph. Only float tensors have one."""

    results: dict[str, Encoding] = field(default_factory=dict)
    # How a node reads an operand, where that is a constant or must be converted first.
    operands: dict[str, dict[str, Encoding]] = field(default_factory=dict)

    def as_read(self, user: Node, operand: Node) -> Encoding | None:
        return self.operands.get(user.name, {}).get(operand.name) or self.results.get(operand.name)

    def to_json(self) -> dict[str, Any]:
        def table(encodings: dict[str, Encoding]) -> dict[str, Any]:
            return {name: encoding_to_json(value) for name, value in encodings.items()}

        operands = {user: table(read) for user, read in self.operands.items()}
        return {"results": table(self.results), "operands": operands}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Encodings:
        def table(encodings: dict[str, Any]) -> dict[str, Encoding]:
            return {name: encoding_from_json(value) for name, value in encodings.items()}

        operands = {user: table(read) for user, read in content["operands"].items()}
        return cls(table(content["results"]), operands)


def source(node: Node) -> Node:
    """The node that computed the values which `node` holds."""
    while node.target in ops.MOVES_DATA:
        node = nodes.arguments(node)[0]
    return node


def encode(
    graph: Graph,
    constants: Mapping[str, Any],
    ranges: Mapping[str, Range],
    precision: Callable[[Node], Precision],
    fixed: Mapping[str, Encoding] | None = None,
    apart: Collection[Node] = (),
) -> Encodings:
    """`precision` says what each operator computes in; `fixed` pins results by node name.

    An operator that only moves values keeps their encoding, unless it is in `apart`.
    """
    encodings, fixed = Encodings(), fixed or {}
    for node in graph.nodes:
        if node.op == "output" or nodes.is_constant(node):
            continue
        wanted = precision(node)
        if node.target in ops.MOVES_DATA:
            moved = nodes.arguments(node)[0]
            held = kept = encodings.results.get(moved.name)
            if nodes.is_float(node) and nodes.is_constant(moved):
                kept = _constant(node, moved, constants, wanted)
            elif held and (node in apart or Float.FULL in (held, wanted)):
                kept = _activation(node, moved, held, ranges, wanted)
            if kept:
                encodings.results[node.name] = kept
            if kept and kept != held:
                encodings.operands[node.name] = {moved.name: kept}
            continue
        if nodes.is_float(node):
            encodings.results[node.name] = fixed.get(node.name) or _result(node, ranges, wanted)
        for operand in filter(nodes.is_float, node.all_input_nodes):
            held = encodings.results.get(operand.name)
            if node.target is aten.cat.default and node.name in encodings.results:
                read: Encoding | None = encodings.results[node.name]
            elif nodes.is_constant(operand):
                read = _constant(node, operand, constants, wanted)
            else:
                read = _activation(node, operand, held, ranges, wanted)
            if read and read != held:
                encodings.operands.setdefault(node.name, {})[operand.name] = read
    return encodings


def _result(node: Node, ranges: Mapping[str, Range], precision: Precision) -> Encoding:
    if isinstance(precision, Float):
        return precision
    if node.target in _PROBABILITIES:
        return Grid(precision, 2.0**-precision, 0)
    if node.target is aten.tanh.default:
        return Grid(precision, 2.0 ** (1 - precision), 2 ** (precision - 1))
    return ranges[node.name].grid(precision)


def _activation(
    user: Node, operand: Node, held: Encoding | None, ranges: Mapping[str, Range], wanted: Precision
) -> Encoding:
    if isinstance(wanted, Float):
        return wanted
    if user.target is aten.matmul.default and operand is user.args[1]:
        # The second matrix takes the place of a weight: symmetric, and it may be narrower.
        if (
            isinstance(held, Grid)
            and held.bits <= wanted
            and held.zero_point == 2 ** (held.bits - 1)
        ):
            return held
        return ranges[source(operand).name].grid(wanted, symmetric=True)
    if isinstance(held, Grid) and held.bits == wanted:
        return held
    return _result(source(operand), ranges, wanted)


def _constant(
    user: Node, operand: Node, constants: Mapping[str, Any], precision: Precision
) -> Encoding | None:
    """None for a quantized weight, and for a bias, whose scale follows from the other operands."""
    value = constants[str(operand.target)]
    if not isinstance(value, torch.Tensor):
        return None
    if isinstance(precision, Float):
        return precision
    if user.target in ops.WEIGHTED and operand is user.args[2]:
        return None
    low, high = map(float, value.aminmax()) if value.numel() else (0.0, 0.0)
    if not math.isfinite(low - high):
        return Float.HALF
    symmetric = user.target is aten.matmul.default and operand is user.args[1]
    if user.target is aten.layer_norm.default and operand is nodes.arguments(user)[2]:
        symmetric = precision == 16  # with any other zero point the HTP computes nonsense
    return Grid.covering(low, high, precision, symmetric)
