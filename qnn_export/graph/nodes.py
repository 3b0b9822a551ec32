"""Questions about a node."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, Node

_MACHINERY = (
    *(f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parents[1])),
    *(contextlib.__file__, "<eval_with_key>", "<frozen"),
)


def shape(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)


def dtype(node: Node) -> torch.dtype:
    return node.meta["val"].dtype


def is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def is_constant(value: Any) -> bool:
    return isinstance(value, Node) and value.op == "get_attr"


def is_call(value: Any, *targets: Any) -> bool:
    return isinstance(value, Node) and value.op == "call_function" and value.target in targets


def calls(graph: Graph, *targets: Any) -> Iterator[Node]:
    """The calls to `targets`, or to anything. The graph may be rewritten along the way."""
    for node in list(graph.nodes):
        wanted = node.target in targets if targets else node.op == "call_function"
        if wanted and not node._erased:
            yield node


def inputs(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op == "placeholder"]


def outputs(graph: Graph) -> list[Any]:
    return list(graph.output_node().args[0])  # type: ignore[arg-type]


def arguments(node: Node) -> list[Any]:
    """Every argument in the order of the operator's schema, with defaults filled in."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(slot.name, slot.default_value) for slot in rest)]


def scope(node: Node) -> str:
    """The path of the submodule that made the node, such as `attention.query`."""
    stack = node.meta.get("nn_module_stack")
    return next(reversed(stack.values()))[0] if stack else ""


def is_users(filename: str) -> bool:
    """Whether a frame is in a module's own code, and not in the machinery that traces it."""
    return not filename.startswith(_MACHINERY)


def source_line(node: Node) -> str:
    """The file and line of the user's code that made the node, if known."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    ours = [frame for frame in frames if is_users(frame[0])] or frames
    return "{}:{}".format(*ours[-1]) if ours else ""


def describe(node: Node) -> str:
    where = source_line(node)
    return f"{node.name} ({node.target})" + (f" at {where}" if where else "")


def observed(node: Node) -> tuple[float, float]:
    """The least and greatest value seen before the passes ran; zeros if the node was not seen."""
    return node.graph.owning_module.meta.get("observed", {}).get(node.name, (0.0, 0.0))  # type: ignore[union-attr]
