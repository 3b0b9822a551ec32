"""Where each node runs and what it computes in. A node only ever moves to something safer."""

import functools
import operator
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node

from qnn_export.graph import nodes, ops
from qnn_export.graph.rewrite import constant_value, constants
from qnn_export.htp.builders import BUILDERS
from qnn_export.htp.partitioner import refusal
from qnn_export.htp.socs import Soc
from qnn_export.program import workers
from qnn_export.program.calibration import Calibrated
from qnn_export.program.integers import wide_integers
from qnn_export.program.precision import ladders
from qnn_export.quantizer.encodings import Precision, encode
from qnn_export.quantizer.grid import Float
from qnn_export.quantizer.simulation import Quantized
from qnn_export.quantizer.weights import QuantizedWeight, WeightFormat, round_to_nearest
from qnn_export.recipes import Choice


class Plan:
    def __init__(self, calibrated: Calibrated, base: Choice, soc: Soc) -> None:
        self.module, self.graph = calibrated.module, calibrated.module.graph
        self.ranges, self.soc = calibrated.ranges, soc
        self.calls = [n for n in nodes.calls(self.graph) if n.target is not operator.getitem]
        self.on_cpu: dict[Node, str] = {}  # each with its reason
        self.widened: dict[Node, str] = {}
        self._ladders = ladders(self.graph, self.ranges, base, calibrated.growing)
        self._accepted: dict[Node, Any] = {}
        self._rounded = functools.cache(_rounded)
        for node in self.calls:
            if node.target not in BUILDERS:
                self.on_cpu[node] = "the HTP has no such operator"
            elif not all(map(_finite_weight, _weights(node))):
                self.on_cpu[node] = "its weights are not finite"
        self.settle()

    def choice(self, node: Node) -> Choice:
        return self._ladders[node][0]

    def can_widen(self, node: Node) -> bool:
        return node not in self.on_cpu and len(self._ladders[node]) > 1

    def demote(self, node: Node, reason: str) -> None:
        """To the next type, or to the CPU after the last. Call `settle` afterwards."""
        if self.can_widen(node):
            del self._ladders[node][0]
            self.widened[node] = reason
        else:
            self.widened.pop(node, None)
            self.on_cpu[node] = reason

    def settle(self) -> None:
        """Demote until the backend takes every node that is left to it."""
        while True:
            self._follow_the_cpu()
            quantized, settled = self.quantized(), True
            for node in self.calls:
                if node not in self.on_cpu and (reason := self._refusal(node, quantized)):
                    self.demote(node, reason)
                    settled = False
            if settled:
                return

    def quantized(self, in_float: Collection[Node] = ()) -> Quantized:
        """The plan's weights and encodings, but for the nodes `in_float`."""

        def precision(node: Node) -> Precision:
            delegated = node in self._ladders and node.target is not operator.getitem
            if not delegated or node in self.on_cpu or node in in_float:
                return Float.FULL
            return self.choice(node).activations

        table: dict[str, Any] = dict(constants(self.module))
        for node in nodes.calls(self.graph, *ops.WEIGHTED):
            if not isinstance(precision(node), Float):
                weight = nodes.arguments(node)[1]
                table[weight.target] = self._rounded(weight, self.choice(node).weights)
        encodings = encode(self.graph, table, self.ranges, precision, apart=self.widened)
        return Quantized(table, encodings)

    def _refusal(self, node: Node, quantized: Quantized) -> str | None:
        encodings = quantized.encodings
        held = [encodings.results.get(each.name) for each in (node, *node.all_input_nodes)]
        question = self.choice(node), held, encodings.operands.get(node.name)
        if self._accepted.get(node) == question:
            return None
        reason = refusal(node, quantized, self.soc, workers.compiler())
        self._accepted[node] = None if reason else question
        return reason

    def _follow_the_cpu(self) -> None:
        before = -1
        while before != len(self.on_cpu):
            before = len(self.on_cpu)
            for node in wide_integers(self.graph, self.on_cpu):
                self.on_cpu[node] = "it may need all 64 bits of its integers, and the HTP has 32"
            for node in filter(self._only_serves_the_cpu, self.calls):
                self.on_cpu.setdefault(node, "it only moves values for operators on the CPU")
        self.widened = {n: why for n, why in self.widened.items() if n not in self.on_cpu}

    def _only_serves_the_cpu(self, node: Node) -> bool:
        """A round trip to the HTP for a reshape would cost time and precision for nothing."""
        if node.target not in ops.MOVES_DATA or node.target in ops.REDUCTIONS | {ops.max_pool2d}:
            return False
        moved = node.all_input_nodes[0]
        from_cpu = moved in self.on_cpu or moved.target is operator.getitem
        if moved.op == "placeholder":
            return all(user in self.on_cpu for user in node.users)
        return from_cpu and all(u in self.on_cpu or u.op == "output" for u in node.users)


def _weights(node: Node) -> list[Node]:
    return [x for x in nodes.arguments(node)[1:3] if x] if node.target in ops.WEIGHTED else []


def _finite_weight(weight: Node) -> bool:
    return bool(torch.isfinite(constant_value(weight)).all())


def _rounded(weight: Node, format: WeightFormat) -> QuantizedWeight:
    value = constant_value(weight)
    return round_to_nearest(value, format.fitted(value.shape))
