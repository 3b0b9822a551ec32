"""Assemble compiled contexts, and any operators left on the CPU, into one .pte."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from executorch import exir
from executorch.exir._serialize._cord import FileBackedData
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.lowered_backend_module import LoweredBackendModule
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

Spec = tuple[tuple[int, ...], torch.dtype]


@dataclass(frozen=True)
class Delegate:
    """One graph of a compiled context. The graph has the name of the method that calls it."""

    context: Path
    options: bytes
    inputs: Sequence[Spec]
    outputs: Sequence[Spec]
    order: Sequence[int]  # the position in `outputs` of each tensor that the runtime returns


class _Shapes(torch.nn.Module):
    def __init__(self, outputs: Sequence[Spec]) -> None:
        super().__init__()
        self.outputs = outputs

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(torch.empty(shape, dtype=dtype) for shape, dtype in self.outputs)


def examples(specs: Sequence[Spec]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.empty(shape, dtype=dtype) for shape, dtype in specs)


class DelegateCall(torch.nn.Module):
    """Stands for a delegate in a module that is given to `write_pte`."""

    def __init__(self, delegate: Delegate) -> None:
        super().__init__()
        self.order = list(delegate.order)
        shapes = _Shapes([delegate.outputs[position] for position in self.order])
        self.lowered = LoweredBackendModule(
            torch.export.export(shapes, examples(delegate.inputs)),
            "QnnBackend",
            bytes(delegate.context),  # `write_pte` streams the file in its place
            [CompileSpec("qnn_compile_spec", delegate.options)],
        )

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        results = self.lowered(*inputs)
        return [results[self.order.index(position)] for position in range(len(self.order))]


def write_pte(methods: Mapping[str, tuple[torch.nn.Module, tuple[Any, ...]]], path: Path) -> None:
    """Write each module as a method. The contexts never enter memory, and each is stored once."""
    programs = {name: torch.export.export(*method) for name, method in methods.items()}
    checks = exir.EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True)
    # The caller's buffers are used in place: the KV cache is not copied at each step.
    planning = MemoryPlanningPass(alloc_graph_input=False)
    initial_state = InitializedMutableBufferPass([""])  # a mutated buffer starts from its value
    config = exir.ExecutorchBackendConfig(passes=[initial_state], memory_planning_pass=planning)
    emitted = exir.to_edge(programs, compile_config=checks).to_executorch(config)._emitter_output
    for blob in emitted.program.backend_delegate_data:
        blob.data = FileBackedData(blob.data)
    whole = PTEFile(program=emitted.program, mutable_data=emitted.mutable_data)
    with path.open("wb") as file:
        serialize_pte_binary(whole, extract_delegate_segments=True).write_to_file(file)
