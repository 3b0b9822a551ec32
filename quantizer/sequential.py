"""Round a graph's weights in order, each knowing what the rounding before it did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from qnn_export.graph import nodes, ops
from qnn_export.graph.execute import Execution, Watch, linear
from qnn_export.graph.ops import aten
from qnn_export.quantizer.encodings import source
from qnn_export.quantizer.gptq import Hessian, round_with_feedback
from qnn_export.quantizer.weights import QuantizedWeight, WeightFormat

# How much of the inherited error a layer tries to undo. All of it overfits the samples.
_CORRECTION = 0.5
# A token counts as no more than this many times the median, or the first would decide alone.
_LOUDEST_TOKEN = 8.0


@dataclass
class Rounded:
    weights: dict[str, QuantizedWeight]
    targets: dict[str, torch.Tensor]  # the corrected float weights, which were rounded
    exact_outputs: list[list[Any]]
    rounded_outputs: list[list[Any]]


@torch.no_grad()
def round_in_order(
    graph: Graph,
    constants: Mapping[str, torch.Tensor],
    formats: Mapping[str, WeightFormat],
    already_rounded: Mapping[str, QuantizedWeight],
    exact_inputs: Sequence[Sequence[Any]],
    rounded_inputs: Sequence[Sequence[Any]],
    watch: Watch,
    kept: int,
) -> Rounded:
    """Run the float and the rounded model side by side, pausing before each weight in `formats`.

    `watch` sees the rounded model's values, and each sample's first `kept` outputs are returned.
    """
    result, rounded_constants = Rounded({}, {}, [], []), dict(constants)
    rounded_constants |= {key: weight.dequantize() for key, weight in already_rounded.items()}
    exact = [Execution(graph, inputs) for inputs in exact_inputs]
    rounded = [Execution(graph, inputs) for inputs in rounded_inputs]
    for execution in rounded:
        for node, value in execution.values.items():
            watch(node, value)
    stages = _stages(graph, formats)
    for layers, steps in stages:
        if layers:
            _round_group(layers, constants, formats, exact, rounded, result)
            keys = map(_weight_key, layers)
            rounded_constants |= {key: result.weights[key].dequantize() for key in keys}
        for runs, values, watcher, outputs in (
            (exact, constants, None, result.exact_outputs),
            (rounded, rounded_constants, watch, result.rounded_outputs),
        ):
            for execution in runs:
                execution.advance(steps, values, watcher)
                if steps is stages[-1][1]:
                    outputs.append(execution.finish()[:kept])
    return result


def _weight_key(layer: Node) -> str:
    return str(nodes.arguments(layer)[1].target)


def _stages(graph: Graph, keys: Mapping[str, Any]) -> list[tuple[list[Node], list[Node]]]:
    """The layers that share an input, each with the nodes that can run once they are rounded."""
    groups: dict[Node, list[Node]] = {}
    stages: list[tuple[list[Node], list[Node]]] = [([], [])]
    for node in nodes.calls(graph):
        if node.target is ops.conv1x1 and _weight_key(node) in keys:
            origin = source(nodes.arguments(node)[0])
            if origin not in groups:
                stages.append((groups.setdefault(origin, []), []))
            groups[origin].append(node)
        stages[-1][1].append(node)
    return stages


def _round_group(
    layers: list[Node],
    constants: Mapping[str, torch.Tensor],
    formats: Mapping[str, WeightFormat],
    exact: list[Execution],
    rounded: list[Execution],
    result: Rounded,
) -> None:
    def gather(runs: list[Execution], node: Node) -> torch.Tensor:
        return torch.cat([run.values[node].flatten(0, -2) for run in runs])

    x = nodes.arguments(layers[0])[0]
    weights = {key: constants[key] for key in map(_weight_key, layers)}
    stacked, inputs = torch.cat(list(weights.values())), gather(rounded, x)
    drift = gather(exact, x).sub_(inputs)
    say = _say(inputs)
    hessian = Hessian(inputs.mul_(say))
    drift.mul_(say)
    if residual := _added_to(layers, rounded[0]):
        missed = (
            linear(drift, stacked) + (gather(exact, residual) - gather(rounded, residual)) * say
        )
        pull = linear(missed.mul_(_say(missed)).t(), inputs.t())
    else:
        pull = linear(stacked, linear(inputs.t(), drift.mul_(_say(drift)).t()))
    del inputs, drift
    stacked += _CORRECTION * hessian.solve(pull)
    targets = dict(zip(weights, stacked.split([len(w) for w in weights.values()]), strict=True))
    result.targets |= targets
    for format in dict.fromkeys(formats[key] for key in targets):
        keys = [key for key in targets if formats[key] == format]
        together = round_with_feedback(torch.cat([targets[key] for key in keys]), format, hessian)
        result.weights |= zip(
            keys, together.split([len(targets[key]) for key in keys]), strict=True
        )


def _say(rows: torch.Tensor) -> torch.Tensor:
    """A weight for each row, which only the very loud do not have in full."""
    norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp(min=1e-20)
    return (_LOUDEST_TOKEN * norms.median() / norms).clamp(max=1)


def _added_to(layers: list[Node], execution: Execution) -> Node | None:
    """The residual stream that the layer writes to, whose error it can also undo."""
    node = layers[0]
    while len(layers) == 1 and len(node.users) == 1:
        (user,) = node.users
        if user.target is aten.add.Tensor:
            other = next(operand for operand in user.all_input_nodes if operand is not node)
            return other if other in execution.values else None
        if user.target is not aten.reshape.default:
            break
        node = user
    return None
