"""Run a graph node by node, with constants that the caller supplies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from qnn_export.graph import nodes, ops

Watch = Callable[[Node, Any], None]
_MANY_ROWS = 32


class Execution:
    """One run of a graph, which holds only the values that are still needed."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.graph = graph
        self.values: dict[Node, Any] = dict(zip(nodes.inputs(graph), inputs, strict=True))
        self._uses_left = {node: len(node.users) for node in graph.nodes}

    def step(self, node: Node, function: Any, read: Callable[[Node], Any] | None = None) -> Any:
        """Call `function` on the node's arguments; `read` stands in for looking one up."""
        args, kwargs = map_arg((node.args, node.kwargs), read or self.values.__getitem__)
        self.values[node] = function(*args, **kwargs)
        for operand in node.all_input_nodes:
            self._uses_left[operand] -= 1
            if not self._uses_left[operand]:
                self.values.pop(operand, None)
        return self.values[node]

    def steps(self) -> Iterator[Node]:
        return (node for node in self.graph.nodes if node.op.startswith("call_"))


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`F.linear` through oneDNN, which on AMD hosts is twice as fast as PyTorch's choice."""
    if x.is_cpu and x.dtype == torch.float32 and x.numel() >= _MANY_ROWS * x.shape[-1] > 0:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return torch.nn.functional.linear(x, weight, bias)


def function_of(node: Node) -> Any:
    return linear if node.target is ops.conv1x1 else node.target


@torch.no_grad()
def run(
    graph: Graph, constants: Mapping[str, Any], inputs: Sequence[Any], watch: Watch | None = None
) -> list[Any]:
    """The graph's outputs in floating point. `watch` sees each input and result."""
    execution = Execution(graph, inputs)

    def read(node: Node) -> Any:
        return constants[str(node.target)] if nodes.is_constant(node) else execution.values[node]

    if watch:
        for node, value in execution.values.items():
            watch(node, value)
    for node in execution.steps():
        value = execution.step(node, function_of(node), read)
        if watch:
            watch(node, value)
    return list(map_arg(nodes.outputs(graph), read))
