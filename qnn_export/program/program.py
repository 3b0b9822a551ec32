"""An exported module."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from qnn_export.errors import ExportError
from qnn_export.graph import nodes, ops
from qnn_export.program import workers
from qnn_export.program.agreement import decibels
from qnn_export.program.calibration import prepared, single_precision
from qnn_export.program.guard import check_call
from qnn_export.program.mending import Built
from qnn_export.program.plan import Plan
from qnn_export.program.tracing import Traced
from qnn_export.quantizer.grid import Float


@dataclass(frozen=True)
class Placement:
    """An operator that does not run as the recipe asks."""

    node: str
    operator: str
    source: str  # the file and line of the module's code
    runs_in: str  # "CPU", or a type on the HTP
    reason: str

    def __str__(self) -> str:
        where = f" at {self.source}" if self.source else ""
        return f"{self.node} ({self.operator}){where}: {self.runs_in}, because {self.reason}"


class Program:
    """Call it as the module was called: it runs the .pte on the emulator."""

    def __init__(
        self,
        traced: Traced,
        plan: Plan,
        built: Built,
        allowed: float | None,
        folder: tempfile.TemporaryDirectory,
    ) -> None:
        self.cpu_ops = [
            _placement(n, "CPU", plan.on_cpu[n]) for n in plan.calls if n in plan.on_cpu
        ]
        self.widened = [
            _placement(n, _type(plan, n), plan.widened[n]) for n in sorted(plan.widened)
        ]
        self.partitions = len(built.assembly.partitions)
        self.agreement_db = None if built.noise is None else decibels(built.noise)
        self._traced, self._plan, self._path, self._allowed = traced, plan, built.path, allowed
        self._folder = folder  # deleted with the program
        self._state = traced.state
        # State lives in the emulator's process, so that one cannot be shared and replaced.
        self._own_emulator = workers.Emulator() if traced.state else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced = self._traced
        given = traced.signature.tensors((args, kwargs), "The call")
        inputs = [*map(prepared, given), *self._state]
        with workers.lock:
            # First, for the HTP answers an index that is out of range with zeros.
            expected = None if self._allowed is None else traced.run(inputs)
            emulator = self._own_emulator or workers.emulator(self._plan.soc)
            outputs = emulator.run(self._path, single_precision(inputs[: len(given)]))
            if expected is not None and self._allowed is not None:
                self._state = traced.next_state(expected)
                check_call(self._plan, single_precision(inputs), expected, outputs, self._allowed)
        wanted = nodes.outputs(traced.module.graph)
        outputs = [x.to(nodes.dtype(node)) for x, node in zip(outputs, wanted, strict=False)]
        with torch.no_grad():
            for position in reversed(traced.written_inputs):
                given[position].copy_(outputs.pop())
        return traced.signature.result(outputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the .pte, whole or not at all. Its one method is `forward`."""
        target = Path(path)
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as beside:
                os.replace(shutil.copyfile(self._path, Path(beside, "model.pte")), target)
        except OSError as error:
            raise ExportError(f"Cannot write {target}: {error.strerror}.") from error


def _placement(node: Node, runs_in: str, reason: str) -> Placement:
    return Placement(node.name, str(node.target), nodes.source_line(node), runs_in, reason)


def _type(plan: Plan, node: Node) -> str:
    choice = plan.choice(node)
    if choice.activations is Float.HALF:
        return "fp16"
    weights = f" with {choice.weights} weights" if node.target in ops.WEIGHTED else ""
    return f"uint{choice.activations}{weights}"
