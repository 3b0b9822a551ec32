"""From an `nn.Module` to a flat graph of ATen operators."""

import functools
from collections.abc import Collection
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node

from qnn_export.graph.ops import RESIZES, aten
from qnn_export.graph.rewrite import constants, faked, tidy

# The HTP runs these whole, or a pass of ours takes them apart better than PyTorch would.
_KEPT_WHOLE = (
    aten.linear.default,
    aten.matmul.default,
    aten.layer_norm.default,
    aten.rms_norm.default,
    aten.scaled_dot_product_attention.default,
    aten.softplus.default,
    aten.mish.default,
    aten.prelu.default,
    *RESIZES,
)


@functools.cache
def _decompositions() -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in table.items() if op not in _KEPT_WHOLE}


def export_program(
    module: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any] | None = None
) -> ExportedProgram:
    with torch.no_grad():
        program = torch.export.export(module, inputs, named, strict=False)
        return program.run_decompositions(_decompositions())


def flatten(program: ExportedProgram, state_inputs: Collection[str] = ()) -> GraphModule:
    """The program's graph, whose inputs are the user's and whose weights are constants.

    A constant is keyed by its name in the state dict, with `/` for each dot. The buffers named in
    `state_inputs` stay inputs.
    """
    module = GraphModule(torch.nn.Module(), Graph())
    state = program.state_dict | program.constants
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    copies: dict[Node, Node] = {}
    for node in program.graph.nodes:
        spec = specs[node.name] if node.op == "placeholder" else None
        if spec and spec.kind != InputKind.USER_INPUT and spec.target not in state_inputs:
            key = str(spec.target).replace(".", "/")
            constants(module)[key] = state[str(spec.target)].detach()
            copy = module.graph.create_node("get_attr", key, name=node.name)
        else:
            copy = module.graph.node_copy(node, copies.__getitem__)
        copies[node] = copy
        kept = ("stack_trace", "nn_module_stack")
        copy.meta = {key: node.meta[key] for key in kept if key in node.meta}
        copy.meta["val"] = faked(node.meta.get("val"))
    tidy(module)
    return module


def capture(module: torch.nn.Module, inputs: tuple[Any, ...]) -> GraphModule:
    return flatten(export_program(module, inputs))
