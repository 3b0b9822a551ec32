"""Say why a program's result is wrong for inputs that are unlike those it was calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from qnn_export.graph import nodes
from qnn_export.graph.rewrite import constants
from qnn_export.program.agreement import noise
from qnn_export.program.plan import Plan
from qnn_export.quantizer.encodings import Encodings
from qnn_export.quantizer.grid import Encoding, Float, Grid
from qnn_export.quantizer.simulation import Quantized, simulate

_LARGEST_HALF = torch.finfo(torch.float16).max
_FAINT = 1 / 8  # of the calibrated peak: three bits of every grid go unused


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


def range_fault(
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
