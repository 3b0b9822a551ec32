"""Refuse a wrong result of a call, and say how its inputs are unlike the calibration samples."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from qnn_export.errors import ExportError
from qnn_export.graph import nodes
from qnn_export.graph.rewrite import constants
from qnn_export.program.agreement import decibels, noise
from qnn_export.program.plan import Plan
from qnn_export.program.precision import calibrated_peak, downstream
from qnn_export.quantizer.encodings import Encodings
from qnn_export.quantizer.grid import Encoding, Float, Grid
from qnn_export.quantizer.simulation import Quantized, simulate

_LARGEST_HALF = torch.finfo(torch.float16).max
_FAINT = 1 / 8  # of the calibrated peak: three bits of every grid go unused
_UNLUCKY = 4  # times the allowed noise, which rounding alone reaches on some inputs
_MANY_VALUES, _MANY_WRONG = 16, 0.25


class AccuracyWarning(UserWarning):
    """A result is a little further from the float module's than the recipe allows."""


def check_call(
    plan: Plan,
    inputs: Sequence[torch.Tensor],
    expected: Sequence[torch.Tensor],
    actual: Sequence[torch.Tensor],
    allowed: float,
) -> None:
    """`expected` ends with the new state, which `actual` lacks."""
    error = noise(expected[: len(actual)], actual)
    if error <= allowed:
        return
    outputs = zip(nodes.outputs(plan.graph), expected, actual, strict=False)
    missed = [(node, want, got) for node, want, got in outputs if noise([want], [got]) > allowed]
    summary = f"The result agrees with the float module at only {decibels(error):.0f} dB"
    if not any(want.is_floating_point() for _, want, _ in missed):
        summary = "Some integer results differ from the float module's"
    if fault := _range_fault(plan, inputs, expected, error):
        raise ExportError(f"{summary}: {fault}. Calibrate on inputs like these.")
    for node, want, got in missed:
        if not _is_rounding(plan, node, want, got, allowed):
            raise ExportError(
                f"{summary}, in {_named(node)}. Calibrate on these inputs too, as the last sample."
            )
    warnings.warn(f"{summary}, through rounding.", AccuracyWarning, stacklevel=3)


def _is_rounding(
    plan: Plan, node: Node, want: torch.Tensor, got: torch.Tensor, allowed: float
) -> bool:
    few = want.numel() < _MANY_VALUES
    if not want.is_floating_point():  # a close call, such as an argmax, can go either way
        floats = list(filter(nodes.is_float, plan.graph.nodes))
        rare = few or float((want != got).float().mean()) < _MANY_WRONG
        return rare and node in downstream(plan.graph, floats)
    # A few values may all be near zero by chance, so they are measured against their range.
    bound = calibrated_peak(node, plan.ranges) * math.sqrt(allowed)
    close = few and float((want - got).abs().max()) <= bound
    return close or noise([want], [got]) <= _UNLUCKY * allowed


@dataclass
class _Clip:
    """Stands for an encoding in the simulation: it cuts values off, but does not round them."""

    node: str
    limits: tuple[float, float]
    cuts: list[tuple[float, str, float, tuple[float, float]]]

    def snap(self, values: torch.Tensor) -> torch.Tensor:
        clipped = values.clamp(*self.limits)
        lost = (values - clipped).abs().nan_to_num(0).flatten()
        if lost.numel() and lost.max() > 0:
            share = float(lost.max()) / (self.limits[1] - self.limits[0])
            self.cuts.append(
                (share, self.node, float(values.flatten()[lost.argmax()]), self.limits)
            )
        return clipped


def _range_fault(
    plan: Plan, inputs: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], error: float
) -> str | None:
    """The tensor whose range explains the `error`, if one does."""
    cuts: list[Any] = []

    def clip(name: str, encoding: Encoding) -> Any:
        if isinstance(encoding, Grid):
            return _Clip(name, encoding.limits, cuts)
        halves = encoding is Float.HALF
        return _Clip(name, (-_LARGEST_HALF, _LARGEST_HALF), cuts) if halves else encoding

    def clips(table: dict[str, Encoding]) -> dict[str, Any]:
        return {name: clip(name, encoding) for name, encoding in table.items()}

    planned = plan.quantized().encodings
    read = {user: clips(table) for user, table in planned.operands.items()}
    clipping = Quantized(dict(constants(plan.module)), Encodings(clips(planned.results), read))
    clipped = simulate(plan.graph, clipping, inputs)
    if cuts and noise(expected, clipped) > error / 4:
        worst = max(cut[0] for cut in cuts)
        _, name, value, (low, high) = next(cut for cut in cuts if cut[0] >= min(worst, 0.05))
        node = next(node for node in plan.graph.nodes if node.name == name)
        return f"{_named(node)} reaches {value:.4g}, outside its range of {low:.4g} to {high:.4g}"
    for node, tensor in zip(nodes.inputs(plan.graph), inputs, strict=True):
        if not nodes.is_float(node) or not tensor.numel():
            continue
        peak, calibrated = float(tensor.abs().max()), plan.ranges[node.name].peak
        if tensor.isnan().any():
            return f"{_named(node)} holds NaN, which the HTP cannot represent"
        if peak < calibrated * _FAINT:
            return f"{_named(node)} reaches only {peak:.4g}, but is calibrated for {calibrated:.4g}"
    return None


def _named(node: Node) -> str:
    if node.op != "placeholder":
        return nodes.describe(node)
    return f"input {nodes.inputs(node.graph).index(node)} ({node.name})"
