"""Edit a graph while keeping every node's shape, type and source line."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map_only

from qnn_export.graph.ops import aten

_FAKE = FakeTensorMode(allow_non_fake_inputs=True)


def fake(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A contiguous tensor without data, for `node.meta["val"]`."""
    meta = torch.empty(tuple(shape), dtype=dtype, device="meta")
    return _FAKE.fake_tensor_converter.from_meta_and_device(_FAKE, meta, torch.device("cpu"))


def faked(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: fake(tensor.shape, tensor.dtype), value)


def constant_value(node: Node) -> torch.Tensor:
    return constants(node.graph.owning_module)[str(node.target)]  # type: ignore[arg-type]


def constants(module: GraphModule) -> dict[str, torch.Tensor]:
    """The live table of constants: a `get_attr` node's target is its key."""
    return module._buffers  # type: ignore[return-value]


class Rewrite:
    """Adds nodes just before `node`, named after it so that names do not depend on shapes."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.graph = node.graph

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        values, named = map_arg((args, kwargs), lambda operand: operand.meta["val"])
        with _FAKE:
            result = target(*values, **named)
        suffix = target.__name__.split(".")[0].strip("_")
        return self._add("call_function", target, suffix, result, args, kwargs)

    def constant(self, value: torch.Tensor) -> Node:
        node = self._add("get_attr", "", "constant", value)
        node.target = node.name
        constants(self.graph.owning_module)[node.name] = value  # type: ignore[arg-type]
        return node

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return self.call(aten.reshape.default, x, list(shape))

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        return self.call(aten.permute.default, x, list(order))

    def replace(self, replacement: Node) -> None:
        self.node.replace_all_uses_with(replacement)
        self.graph.erase_node(self.node)

    def _add(
        self, op: str, target: Any, suffix: str, value: Any, args: Any = (), kwargs: Any = None
    ) -> Node:
        with self.graph.inserting_before(self.node):
            node = self.graph.create_node(op, target, args, kwargs, f"{self.node.name}_{suffix}")
        node.meta = {**self.node.meta, "val": faked(value)}
        return node


def tidy(module: GraphModule) -> None:
    """Drop the nodes and constants that nothing uses."""
    for node in reversed(list(module.graph.nodes)):
        if node.op in ("call_function", "get_attr") and not node.users:
            module.graph.erase_node(node)
    used = {node.target for node in module.graph.nodes if node.op == "get_attr"}
    for name in set(constants(module)) - used:
        del constants(module)[name]
