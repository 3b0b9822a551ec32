"""Run the float module on the samples, to learn what each tensor holds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from qnn_export.errors import ExportError
from qnn_export.graph import nodes
from qnn_export.graph.rewrite import constants
from qnn_export.passes.general import run_general_passes
from qnn_export.program.signature import Call, as_call
from qnn_export.program.tracing import Traced
from qnn_export.quantizer.pt2e import observe_ranges
from qnn_export.quantizer.ranges import Range

_CALLS_WITH_STATE = 8  # enough to see whether a buffer settles or keeps growing


@dataclass
class Sample:
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]


@dataclass
class Calibrated:
    module: GraphModule  # after the passes
    ranges: dict[str, Range]
    checks: list[Sample]  # the example, and the last sample if there is another
    growing: set[Node]  # the state inputs that no calibrated range would hold for long


def calibrate(traced: Traced, example: Call, calibration: Iterable[Any] | None) -> Calibrated:
    calls = [traced.signature.tensors(example, "The example"), *_given(traced, calibration)]
    if traced.state:
        calls *= math.ceil(_CALLS_WITH_STATE / len(calls))
    observed: dict[str, tuple[float, float]] = {}

    def watch(node: Node, value: Any) -> None:
        if nodes.is_float(node) and value.numel():
            low, high = map(float, value.aminmax())
            before = observed.get(node.name, (low, high))
            observed[node.name] = min(low, before[0]), max(high, before[1])

    runs, checks, state = [], [], traced.state
    for position, tensors in enumerate(calls):
        runs.append([*map(prepared, tensors), *state])
        outputs = traced.run(runs[-1], watch)
        state = traced.next_state(outputs)
        if position in (0, len(calls) - 1):
            checks.append(Sample(runs[-1], outputs))

    module = _copy(traced.module)
    module.meta["observed"] = observed
    run_general_passes(module)
    ranges = observe_ranges(module, map(single_precision, runs))
    for node in module.graph.nodes:  # a table that is looked up stands for its values
        if nodes.is_constant(node) and nodes.is_float(node) and 0 not in nodes.shape(node):
            ranges[node.name] = Range(*map(float, constants(module)[node.target].aminmax()))
    histories = zip(nodes.inputs(module.graph), runs[len(runs) // 2], runs[-1], strict=True)
    growing = {
        node
        for node, midway, last in list(histories)[len(calls[0]) :]
        if last.is_floating_point() and last.numel() and last.abs().max() > 1.1 * midway.abs().max()
    }
    return Calibrated(module, ranges, checks, growing)


def prepared(tensor: torch.Tensor) -> torch.Tensor:
    """As the runtime reads it: it takes no notice of strides."""
    return tensor.detach().cpu().contiguous()


def single_precision(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]


def _given(traced: Traced, calibration: Iterable[Any] | None) -> list[list[torch.Tensor]]:
    if calibration is None:
        return []
    if not isinstance(calibration, Iterable) or isinstance(calibration, str | dict | torch.Tensor):
        raise ExportError(
            "calibration must be an iterable of samples, each like example_inputs,"
            f" not {type(calibration).__name__}."
        )
    calls = []
    for number, sample in enumerate(calibration):
        what = f"Calibration sample {number}"
        # A loader may fill one tensor again and again.
        calls.append([x.clone() for x in traced.signature.tensors(as_call(sample, what), what)])
    if not calls:
        raise ExportError("calibration has no samples. Give some, or leave it out.")
    return calls


def _copy(module: GraphModule) -> GraphModule:
    """With the same node names, and the same tensors in a table of its own."""
    copy = GraphModule(torch.nn.Module(), Graph())
    constants(copy).update(constants(module))
    copies: dict[Node, Node] = {}
    for node in module.graph.nodes:
        copies[node] = copy.graph.node_copy(node, copies.__getitem__)
    return copy
