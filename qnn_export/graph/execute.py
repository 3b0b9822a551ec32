"""Run a graph node by node, with constants that the caller supplies."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.fx import Graph, Node
from torch.fx.node import map_arg

from qnn_export.graph import nodes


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


def run(graph: Graph, constants: dict[str, Any], inputs: Sequence[Any]) -> list[Any]:
    """The graph's outputs in floating point."""
    execution = Execution(graph, inputs)

    def read(node: Node) -> Any:
        return constants[str(node.target)] if nodes.is_constant(node) else execution.values[node]

    for node in execution.steps():
        execution.step(node, node.target, read)
    return list(map_arg(nodes.outputs(graph), read))
