"""`qnn_export.export`."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from qnn_export.errors import ExportError
from qnn_export.htp.socs import find_soc
from qnn_export.program import workers
from qnn_export.program.agreement import allowance
from qnn_export.program.assembly import WithState, write
from qnn_export.program.calibration import calibrate, single_precision
from qnn_export.program.mending import Mender, build
from qnn_export.program.plan import Plan
from qnn_export.program.program import Program
from qnn_export.program.signature import as_call
from qnn_export.program.tracing import trace
from qnn_export.recipes import Place, load_recipe

# One example says little of how far inputs go, and 8-bit grids are given no room of their own.
_ROOM_FOR_ONE_EXAMPLE = 1.25


@torch.inference_mode(False)  # the check takes gradients
def export(
    module: torch.nn.Module,
    example_inputs: Any,
    recipe: str | os.PathLike[str] = "w8a16",
    soc: str = "SM8650",
    calibration: Iterable[Any] | None = None,
    *,
    check: bool = True,
) -> Program:
    """Compile `module` for the HTP of `soc`, for inputs with the shapes of `example_inputs`.

    `example_inputs` is a tuple of arguments, a dict of keyword arguments or one tensor, and
    `calibration` is more of the same. Unless `check` is false, the result is compared on the
    emulator with the float module, now and at each call; a node that diverges is given a wider
    type or left to the CPU, and one that cannot be mended raises `ExportError`.
    """
    if not isinstance(module, torch.nn.Module):
        raise ExportError(f"export takes a torch.nn.Module, not {type(module).__name__}.")
    if not isinstance(recipe, str | os.PathLike) or not isinstance(soc, str):
        raise ExportError('recipe and soc are names, such as "w8a16" and "SM8650".')
    chip, loaded = find_soc(soc), load_recipe(os.fspath(recipe))
    loaded.check_rules([Place("")])  # a plain module has no roles
    example = as_call(example_inputs, "example_inputs")
    folder = tempfile.TemporaryDirectory(prefix="qnn-export-")
    scratch, allowed = Path(folder.name), allowance(loaded.base) if check else None
    with workers.lock:
        workers.compiler()  # the workers start while the module is traced
        workers.emulator(chip)
        traced = trace(module, example)
        calibrated = calibrate(traced, example, calibration)
        if calibration is None and loaded.base.activations == 8:
            room = _ROOM_FOR_ONE_EXAMPLE
            for name, seen in calibrated.ranges.items():
                calibrated.ranges[name] = replace(seen, low=seen.low * room, high=seen.high * room)
        plan, samples = Plan(calibrated, loaded.base, chip), calibrated.checks
        if allowed is None:
            built = build(plan, samples, scratch)
        else:
            built = Mender(plan, samples, allowed, scratch).mend()
        if traced.state:
            inputs = single_precision(samples[0].inputs[: -len(traced.state)])
            stateful = WithState(built.assembly, single_precision(traced.state))
            built.path = write(stateful, inputs, scratch)
    for leftover in set(scratch.iterdir()) - {built.path}:
        leftover.unlink()
    return Program(traced, plan, built, allowed, folder)
