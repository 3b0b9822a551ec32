"""Trace a module into a pure graph, or say what in it cannot be traced."""

import contextlib
import io
import itertools
import logging
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.fx.proxy import TracerBase
from torch.utils import _pytree as pytree

from qnn_export.errors import ExportError
from qnn_export.graph import execute, nodes
from qnn_export.graph.capture import export_program, flatten
from qnn_export.graph.ops import aten
from qnn_export.graph.rewrite import constants, tidy
from qnn_export.program.signature import Call, Signature, slot

logger = logging.getLogger(__name__)


@dataclass
class Traced:
    """A module as a function of (inputs, state) to (results, written inputs, new state)."""

    module: GraphModule  # before any pass, so it is the measure of what is right
    signature: Signature
    written_inputs: list[int]  # the positions of the input tensors that the module changes
    state: list[torch.Tensor]  # the buffers that it changes, as they were at export

    def run(self, inputs: Sequence[torch.Tensor], watch: execute.Watch | None = None) -> list[Any]:
        try:
            return execute.run(self.module.graph, constants(self.module), inputs, watch)
        except (IndexError, RuntimeError) as error:
            raise ExportError(f"The module fails on these inputs: {_headline(error)}") from error

    def next_state(self, outputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return list(outputs[len(outputs) - len(self.state) :])


def trace(module: torch.nn.Module, example: Call) -> Traced:
    program = _exported(module, example)
    _refuse_the_unfixable(program)
    specs = program.graph_signature
    buffers = [s.target for s in specs.output_specs if s.kind in _STATE_CHANGES]
    flat = flatten(program, buffers)
    kept = (s for s in specs.input_specs if s.kind == InputKind.USER_INPUT or s.target in buffers)
    by_name = {s.arg.name: node for s, node in zip(kept, nodes.inputs(flat.graph), strict=True)}
    given = [by_name[s.arg.name] for s in specs.input_specs if s.kind == InputKind.USER_INPUT]
    tensors = [node for node in given if _is_tensor(node)]
    held = {s.target: by_name[s.arg.name] for s in specs.input_specs if s.target in buffers}

    outputs = list(zip(specs.output_specs, nodes.outputs(flat.graph), strict=True))
    results = [
        value.meta["val"] if isinstance(value, Node) and not _is_tensor(value) else value
        for spec, value in outputs
        if spec.kind == OutputKind.USER_OUTPUT
    ]
    written = {
        tensors.index(by_name[str(spec.target)]): value
        for spec, value in outputs
        if spec.kind == OutputKind.USER_INPUT_MUTATION
    }
    new_state = [value for spec, value in outputs if spec.kind in _STATE_CHANGES]
    returned = [*filter(_is_tensor, results), *written.values(), *new_state]
    if not returned:
        raise ExportError("The module returns no tensor, so there is nothing to export.")
    _rewire(flat, [*tensors, *(held[name] for name in buffers)], returned)

    leaves, arguments = pytree.tree_flatten(example)
    signature = Signature(
        arguments,
        list(example[1]),
        list(map(slot, leaves)),
        program.call_spec.out_spec,
        [slot(value.meta["val"]) if _is_tensor(value) else value for value in results],
    )
    values = program.state_dict | program.constants
    state = [values[name].detach().clone() for name in buffers]
    return Traced(flat, signature, list(written), state)


_STATE_CHANGES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def _exported(module: torch.nn.Module, example: Call) -> ExportedProgram:
    # Copies, for torch.export takes one tensor that is given twice for one input.
    def attempt(layout: torch.memory_format) -> ExportedProgram:
        args, named = pytree.tree_map_only(
            torch.Tensor, lambda x: x.detach().clone(memory_format=layout), example
        )
        with quietly(), mock.patch.object(TracerBase, "_filter_traceback_frames", _module_frames):
            return export_program(module, args, named)

    tensors = [x for x in pytree.tree_leaves(example) if isinstance(x, torch.Tensor)]
    if not all(x.is_contiguous() for x in tensors):
        with contextlib.suppress(Exception):  # a view may need the example's own strides
            return attempt(torch.contiguous_format)
    try:
        return attempt(torch.preserve_format)
    except Exception as error:  # the module's own code runs here, and can raise anything
        stack = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in stack if nodes.is_users(frame.filename)]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise ExportError(f"torch.export failed{where}: {_headline(error)}") from error


def _refuse_the_unfixable(program: ExportedProgram) -> None:
    for node in nodes.calls(program.graph):
        values = pytree.tree_leaves(node.meta.get("val"))
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        sizes = [*values, *(size for tensor in tensors for size in tensor.shape)]
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            problem = "is control flow, which the HTP lacks. Use torch.where"
        elif any(isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) for size in sizes):
            problem = "makes a shape or a Python number from data. Keep shapes fixed, with a mask"
        elif _is_random(node):
            problem = "is random. Call module.eval(), or pass the noise in as an input"
        elif node.target is aten._native_batch_norm_legit_functional.default:
            problem = "is in training mode. Call module.eval()"
        elif any(tensor.is_complex() for tensor in tensors):
            problem = "gives complex numbers. Compute the real and imaginary parts apart"
        else:
            continue
        raise ExportError(f"{nodes.describe(node)} {problem}.")


def _is_random(node: Node) -> bool:
    if node.target is aten.scaled_dot_product_attention.default:
        return nodes.arguments(node)[4] > 0  # its dropout
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _rewire(module: GraphModule, inputs: list[Node], outputs: list[Node]) -> None:
    graph = module.graph
    graph.output_node().args = (tuple(outputs),)
    for node in reversed(inputs):
        if (first := next(iter(graph.nodes))) is not node:
            first.prepend(node)
    for node in nodes.calls(graph, aten.view.default):
        node.target = aten.reshape.default  # whatever the strides of the inputs are
    tidy(module)
    for node in set(nodes.inputs(graph)) - set(inputs):
        graph.erase_node(node)
    # The program must not change when the module is trained further.
    table = constants(module)
    table.update({key: value.to("cpu", copy=True) for key, value in table.items()})


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keep PyTorch's warnings, and the partial graphs that it prints on failure, in the log."""
    printed = io.StringIO()
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(printed):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
        if printed.getvalue():
            logger.debug(printed.getvalue())


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(value.meta["val"], torch.Tensor)


def _module_frames(_: TracerBase, stack: traceback.StackSummary) -> traceback.StackSummary:
    """PyTorch records only frames named `forward`, which hides a line in a helper function."""
    inside = itertools.dropwhile(lambda frame: frame.name != "forward", stack)
    kept = [frame for frame in inside if frame.name == "forward" or nodes.is_users(frame.filename)]
    return traceback.StackSummary.from_list(kept)


def _headline(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
