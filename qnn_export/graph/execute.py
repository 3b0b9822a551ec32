"""Run a graph node by node, with constants that the caller supplies."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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

    @torch.no_grad()
    def advance(
        self, steps: Iterable[Node], constants: Mapping[str, Any], watch: Watch | None = None
    ) -> None:
        def read(node: Node) -> Any:
            return constants[str(node.target)] if node.op == "get_attr" else self.values[node]

        for node in steps:
            value = self.step(node, linear if node.target is ops.conv1x1 else node.target, read)
            if watch:
                watch(node, value)

    def finish(self) -> list[Any]:
        """The outputs, after which nothing is held."""
        values, self.values = self.values, {}
        return list(map_arg(nodes.outputs(self.graph), values.__getitem__))


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`F.linear` through oneDNN, which on recent AMD hosts is twice as fast as the default."""
    if x.is_cpu and x.dtype == torch.float32 and x.numel() >= _MANY_ROWS * x.shape[-1] > 0:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return torch.nn.functional.linear(x, weight, bias)


def run(
    graph: Graph, constants: Mapping[str, Any], inputs: Sequence[Any], watch: Watch | None = None
) -> list[Any]:
    """The graph's outputs in floating point. `watch` sees each input and result."""
    execution = Execution(graph, inputs)
    if watch:
        for node, value in execution.values.items():
            watch(node, value)
    execution.advance(execution.steps(), constants, watch)
    returned = filter(nodes.is_constant, graph.output_node().all_input_nodes)
    execution.values |= {node: constants[str(node.target)] for node in returned}
    return execution.finish()


def evaluate(
    graph: Graph, constants: Mapping[str, Any], inputs: Sequence[Any], wanted: Node
) -> Any:
    """One node's value, at the cost of only the nodes that it depends on."""
    needed = {wanted}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    execution = Execution(graph, inputs)
    execution.advance((node for node in execution.steps() if node in needed), constants)
    return execution.values[wanted]
