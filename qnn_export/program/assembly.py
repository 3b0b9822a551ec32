"""Compile a plan's partitions and join them, with what stays on the CPU, into a .pte."""

import math
import operator
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from qnn_export.errors import BackendError
from qnn_export.graph import nodes
from qnn_export.graph.rewrite import constant_value
from qnn_export.htp.builders import BUILDERS
from qnn_export.htp.lowering import Lowering, output_order
from qnn_export.htp.netlist import Tensor
from qnn_export.htp.partitioner import partition
from qnn_export.htp.pte import Delegate, DelegateCall, write_pte
from qnn_export.htp.socs import Soc, backend_options
from qnn_export.passes.limit_rank import MAX_RANK
from qnn_export.program import workers
from qnn_export.program.plan import Plan
from qnn_export.program.tracing import quietly
from qnn_export.quantizer.grid import Float
from qnn_export.quantizer.simulation import Quantized


class Assembly(torch.nn.Module):
    """Computes `outputs` from the graph's inputs with the nodes in `calls`."""

    def __init__(
        self, plan: Plan, calls: Sequence[Node], outputs: Sequence[Node], folder: Path
    ) -> None:
        super().__init__()
        self._inputs, self._outputs = nodes.inputs(plan.graph), list(outputs)
        self._steps: list[tuple[Any, list[Node], list[Node]]] = []
        self.partitions = torch.nn.ModuleList()
        quantized, present = plan.quantized(), set(calls)
        for number, stage in enumerate(partition(calls, plan.on_cpu)):
            if number % 2 == 0:
                self._steps += [(None, [], [node]) for node in stage]
                continue
            inside = set(stage)
            read = (x for node in stage for x in node.all_input_nodes if not nodes.is_constant(x))
            takes = [x for x in dict.fromkeys(read) if x not in inside]
            gives = [n for n in stage if n in outputs or (present - inside) & set(n.users)]
            self.partitions.append(_compile(stage, takes, gives, quantized, plan.soc, folder))
            self._steps.append((len(self.partitions) - 1, takes, gives))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        values = dict(zip(self._inputs, inputs, strict=True))

        def read(node: Node) -> Any:
            return constant_value(node) if nodes.is_constant(node) else values[node]

        for number, takes, gives in self._steps:
            if number is not None:
                values.update(zip(gives, self.partitions[number](*map(read, takes)), strict=True))
                continue
            args, kwargs = map_arg((gives[0].args, gives[0].kwargs), read)
            values[gives[0]] = gives[0].target(*args, **kwargs)  # type: ignore[operator]
        # The runtime can return only tensors that it has computed.
        return tuple(read(n) if n.op == "call_function" else read(n).clone() for n in self._outputs)


class WithState(torch.nn.Module):
    """Keeps an assembly's last inputs and outputs inside the program, from one call to the next."""

    def __init__(self, assembly: Assembly, state: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.assembly = assembly
        for number, tensor in enumerate(state):
            self.register_buffer(f"state_{number}", tensor.clone())

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        state = list(self.buffers(recurse=False))
        outputs = self.assembly(*inputs, *state)
        for buffer, value in zip(state, outputs[-len(state) :], strict=True):
            buffer.copy_(value)
        return outputs[: -len(state)]


def write(module: torch.nn.Module, inputs: Sequence[torch.Tensor], folder: Path) -> Path:
    path = _new_file(folder, ".pte")
    try:
        with quietly():
            write_pte({workers.METHOD: (module, tuple(x.clone() for x in inputs))}, path)
    except OSError:
        raise
    except Exception as error:  # ExecuTorch has no one type for an operator that it lacks
        raise BackendError(f"ExecuTorch failed: {str(error).strip()[:200]}") from error
    return path


def prefix(plan: Plan, count: int) -> tuple[list[Node], list[Node]]:
    """The first `count` operators, and those of their results that the rest of the graph reads."""
    chosen = set(plan.calls[:count])
    chosen |= {n for n in nodes.calls(plan.graph, operator.getitem) if n.args[0] in chosen}
    calls = [node for node in nodes.calls(plan.graph) if node in chosen]
    return calls, [node for node in calls if not chosen.issuperset(node.users)]


def _compile(
    stage: list[Node],
    takes: list[Node],
    gives: list[Node],
    quantized: Quantized,
    soc: Soc,
    folder: Path,
) -> DelegateCall:
    """A partition takes and gives PyTorch's own types: it converts on the HTP."""
    lower = Lowering()
    lower.quantized = quantized
    for node in takes:
        held = Float.FULL if nodes.is_float(node) else None
        lower.tensors[node] = lower.add_input(nodes.shape(node), nodes.dtype(node), held)
    for node in stage:
        lower.add_node(node, BUILDERS[node.target])
    for node in gives:
        tensor = lower.tensors[node]
        if nodes.is_float(node):
            tensor = lower.convert(tensor, Float.FULL)
        elif nodes.dtype(node) == torch.int64:
            if len(tensor.shape) > MAX_RANK:  # the compiler crashes on a cast of rank 5
                tensor = lower.reshape(tensor, [math.prod(tensor.shape)])
            tensor = lower.emit("Cast", [tensor], Tensor(tensor.shape, "INT_64"))
        lower.add_output(tensor)
    context, options = _new_file(folder, ".bin"), backend_options(soc)
    workers.compiler().call("compile_context", options, {workers.METHOD: lower.netlist}, context)
    inputs, outputs = ([(nodes.shape(n), nodes.dtype(n)) for n in ends] for ends in (takes, gives))
    return DelegateCall(Delegate(context, options, inputs, outputs, output_order(lower.netlist)))


def _new_file(folder: Path, suffix: str) -> Path:
    with tempfile.NamedTemporaryFile(dir=folder, suffix=suffix, delete=False) as file:
        return Path(file.name)
