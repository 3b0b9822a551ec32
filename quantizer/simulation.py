"""Run a quantized graph in PyTorch, with every tensor on the grid that the device uses."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from qnn_export.graph import nodes, ops
from qnn_export.graph.execute import Execution, linear
from qnn_export.quantizer.encodings import Encodings
from qnn_export.quantizer.weights import QuantizedWeight, dense

_FEW_ROWS = 4
_CACHED_WEIGHTS = 2**17  # as many as stay in the CPU's cache while they are floats


@dataclass
class Quantized:
    """What turns a float graph into a quantized one."""

    constants: dict[str, torch.Tensor | QuantizedWeight]
    encodings: Encodings


@torch.no_grad()
def simulate(
    graph: Graph,
    quantized: Quantized,
    inputs: Sequence[Any],
    watch: Callable[[Node, Any], None] | None = None,
) -> list[Any]:
    execution, encodings = Execution(graph, inputs), quantized.encodings

    def settle(node: Node) -> None:
        if node.target not in ops.MOVES_DATA and (encoding := encodings.results.get(node.name)):
            execution.values[node] = encoding.snap(execution.values[node])
        if watch:
            watch(node, execution.values[node])

    def read(user: Node, node: Node) -> Any:
        constant = nodes.is_constant(node)
        value = quantized.constants[str(node.target)] if constant else execution.values[node]
        conversion = encodings.operands.get(user.name, {}).get(node.name)
        if conversion:
            return conversion.snap(dense(value))
        return value if user.target is ops.conv1x1 else dense(value)

    for node in nodes.inputs(graph):
        settle(node)
    for node in execution.steps():
        function = _conv1x1 if node.target is ops.conv1x1 else node.target
        execution.step(node, function, functools.partial(read, node))
        settle(node)
    return list(map_arg(nodes.outputs(graph), functools.partial(read, graph.output_node())))


def _conv1x1(x: torch.Tensor, weight: Any, bias: torch.Tensor | None) -> torch.Tensor:
    few = x.numel() <= _FEW_ROWS * x.shape[-1]
    if not (few and isinstance(weight, QuantizedWeight) and x.is_cpu and x.dtype == torch.float32):
        return linear(x, dense(weight), bias)
    blocks = weight.kept_integers.split(max(_CACHED_WEIGHTS // x.shape[-1], 1))
    room, rows = torch.empty(blocks[0].shape), x.reshape(-1, x.shape[-1]).T
    result = torch.cat([room[: len(each)].copy_(each) @ rows for each in blocks]).T * weight.scales
    return (result if bias is None else result + bias).reshape(*x.shape[:-1], -1)
