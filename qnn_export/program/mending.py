"""Compare a plan with the float module, find the nodes that diverge, and demote them.

A prefix of the graph is run as planned and the rest in float. The node whose inclusion adds the
most noise is at fault. The simulation finds what rounding spoils, at PyTorch's speed; the
emulator then finds what the backend itself gets wrong, refuses to compile or crashes on.
"""

import functools
import heapq
import logging
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from qnn_export.errors import BackendError, ExportError
from qnn_export.graph import nodes
from qnn_export.graph.rewrite import constant_value
from qnn_export.program import workers
from qnn_export.program.agreement import TOTAL, decibels, noise
from qnn_export.program.assembly import Assembly, prefix, write
from qnn_export.program.calibration import Sample, single_precision
from qnn_export.program.plan import Plan
from qnn_export.program.sensitivity import noise_shares
from qnn_export.quantizer.simulation import simulate

logger = logging.getLogger(__name__)
# Other inputs do worse than those checked, so a wider type is worth it until there is this room.
_ROOM_TO_WIDEN, _ROOM_TO_LEAVE = 3.0, 2.0
_SIMULATED_ROUNDS, _EMULATED_ROUNDS = 200, 24
_MOST_SPLITS = 24
_FEW_NODES, _LEAST_EXPLAINED = 64, 0.1


@dataclass
class Built:
    assembly: Assembly
    path: Path
    noise: float | None = None


def build(plan: Plan, samples: Sequence[Sample], folder: Path) -> Built:
    assembly = Assembly(plan, list(nodes.calls(plan.graph)), nodes.outputs(plan.graph), folder)
    return Built(assembly, write(assembly, single_precision(samples[0].inputs), folder))


class Mender:
    def __init__(self, plan: Plan, samples: Sequence[Sample], allowed: float, folder: Path) -> None:
        self.plan, self.samples, self.allowed, self.folder = plan, samples, allowed, folder
        self.count = len(plan.calls)
        self._failures: dict[int, str] = {}

    def mend(self) -> Built:
        """A program that agrees with the float module, or an `ExportError`."""
        if self._simulated(0) > self.allowed:
            raise ExportError(
                "The module's result changes when it is rewritten for the HTP, even in float32."
                " It may rely on float64, on strides or on a mask that does not hide."
            )
        for _ in range(_EMULATED_ROUNDS):
            predicted = self._mend_rounding()
            self._failures.clear()
            try:
                built = build(self.plan, self.samples, self.folder)
                total = built.noise = self._measure(built.path, nodes.outputs(self.plan.graph), [])
            except BackendError as error:
                total, self._failures[self.count] = TOTAL, str(error)
            logger.info("simulated %.1f dB, emulated %.1f dB", decibels(predicted), decibels(total))
            enough = max(self.allowed / _ROOM_TO_WIDEN, min(2 * predicted, self.allowed))
            if total <= enough:
                return built
            measure = self._emulator_measure(total)
            position = _worst_step(measure, self.count)
            node = self.plan.calls[position]
            problem = self._failures.get(position + 1) or (
                f"on the emulator it brings agreement with float down to"
                f" {decibels(measure(position + 1)):.0f} dB"
            )
            if total <= self.allowed and not self.plan.can_widen(node):
                return built
            if node in self.plan.on_cpu:
                break
            for twin in self._twins(node):
                self.plan.demote(twin, problem)
            self.plan.settle()
        causes = filter(None, (self.plan.on_cpu.get(node), problem.rstrip(". ")))
        raise ExportError(
            f"{nodes.describe(node)} cannot be exported: {', and '.join(causes)}."
            " Write that line with other operators."
        )

    def _mend_rounding(self) -> float:
        aim = self.allowed / _ROOM_TO_WIDEN
        for _ in range(_SIMULATED_ROUNDS):
            measure = functools.cache(self._simulated)
            total = measure(self.count)
            if total <= aim:
                break
            may_leave = total > self.allowed / _ROOM_TO_LEAVE
            reason = f"rounding brings agreement with float down to {decibels(total):.0f} dB"
            logger.info("simulated %.1f dB", decibels(total))
            if self.count > _FEW_NODES and self._widen_the_noisiest(total, aim, reason):
                continue
            demoted = False
            for start, stop in _worst_spans(measure, self.count, total - aim):
                span = [
                    node for node in self.plan.calls[start:stop] if node not in self.plan.on_cpu
                ]
                leaves = may_leave and stop - start == 1 and not demoted
                for node in span if leaves else filter(self.plan.can_widen, span):
                    self.plan.demote(node, reason)
                    demoted = True
            if not demoted:
                break
            self.plan.settle()
        return total

    def _widen_the_noisiest(self, total: float, aim: float, reason: str) -> bool:
        """Halving takes a run of the graph for each step. This ranks every node in a few runs."""
        if total == TOTAL:  # too far off for a slope to say why
            return False
        each = [noise_shares(self.plan, single_precision(s.inputs)) for s in self.samples]
        shares = {node: statistics.fmean(one[node] for one in each) for node in each[0]}
        whole = left = sum(shares.values())
        if whole < total * _LEAST_EXPLAINED:
            return False
        for node, share in sorted(shares.items(), key=lambda pair: -pair[1]):
            if left <= whole * aim / total or share < whole / self.count:
                break
            if self.plan.can_widen(node):
                self.plan.demote(node, reason)
                left -= share
        self.plan.settle()
        return left < whole

    def _simulated(self, count: int) -> float:
        quantized = self.plan.quantized(in_float=set(self.plan.calls[count:]))
        try:
            return max(
                noise(s.outputs, simulate(self.plan.graph, quantized, single_precision(s.inputs)))
                for s in self.samples
            )
        except IndexError, RuntimeError:  # rounding can push a computed index out of range
            return TOTAL

    def _emulator_measure(self, total: float) -> Callable[[int], float]:
        ends, measure = {0: 0.0, self.count: total}, functools.cache(self._emulated)
        return lambda n: ends[n] if n in ends else measure(n)

    def _emulated(self, count: int) -> float:
        calls, outputs = prefix(self.plan, count)
        rest = sorted(set(nodes.calls(self.plan.graph)) - set(calls))
        try:
            with tempfile.TemporaryDirectory(dir=self.folder) as probe:
                assembly = Assembly(self.plan, calls, outputs, Path(probe))
                path = write(assembly, single_precision(self.samples[0].inputs), Path(probe))
                return self._measure(path, outputs, rest)
        except BackendError as error:
            self._failures[count] = str(error)
            return TOTAL

    def _measure(self, path: Path, outputs: list[Node], rest: list[Node]) -> float:
        """Run the .pte that gives `outputs`, and then the nodes `rest` in PyTorch."""
        worst = 0.0
        for sample in self.samples:
            inputs = single_precision(sample.inputs)
            values = dict(zip(nodes.inputs(self.plan.graph), inputs, strict=True))
            results = workers.emulator(self.plan.soc).run(path, inputs)
            values.update(zip(outputs, results, strict=True))
            try:
                actual = _finish(rest, values, nodes.outputs(self.plan.graph))
            except IndexError, RuntimeError:
                return TOTAL
            worst = max(worst, noise(sample.outputs, actual))
        return worst

    def _twins(self, node: Node) -> list[Node]:
        """A fault of the backend's shows again in every layer that has the same operator."""

        def kind(each: Node) -> object:
            shapes = [nodes.shape(x) for x in (each, *each.all_input_nodes)]
            return shapes, self.plan.choice(each), each.meta.get("stack_trace")

        alike = (
            n for n in self.plan.calls if n.target is node.target and n not in self.plan.on_cpu
        )
        return [each for each in alike if kind(each) == kind(node)]


@torch.no_grad()
def _finish(
    rest: list[Node], values: dict[Node, torch.Tensor], outputs: list[Node]
) -> list[torch.Tensor]:
    def read(node: Node) -> torch.Tensor:
        return constant_value(node) if nodes.is_constant(node) else values[node]

    for node in rest:
        args, kwargs = map_arg((node.args, node.kwargs), read)
        values[node] = node.target(*args, **kwargs)  # type: ignore[operator]
    return list(map(read, outputs))


def _worst_step(measure: Callable[[int], float], count: int) -> int:
    """The position of a node that adds much noise, found by halving."""
    start, stop = 0, count
    while stop - start > 1:
        middle = (start + stop) // 2
        earlier = measure(middle) - measure(start) >= measure(stop) - measure(middle)
        start, stop = (start, middle) if earlier else (middle, stop)
    return start


def _worst_spans(
    measure: Callable[[int], float], count: int, excess: float
) -> list[tuple[int, int]]:
    """Runs of nodes that together add half of `excess`, the worst first.

    Each is one node unless the noise is spread so thinly that finding those would take too long.
    """

    def entry(start: int, stop: int) -> tuple[float, int, int]:
        return measure(start) - measure(stop), start, stop

    spans: list[tuple[int, int]] = []
    heap, splits, found = [entry(0, count)], 0, 0.0
    while heap and found < excess / 2:
        change, start, stop = heapq.heappop(heap)
        if stop - start > 1 and (splits < _MOST_SPLITS or not spans):
            splits += 1
            heapq.heappush(heap, entry(start, (start + stop) // 2))
            heapq.heappush(heap, entry((start + stop) // 2, stop))
        else:
            spans.append((start, stop))
            found -= change
    return spans
