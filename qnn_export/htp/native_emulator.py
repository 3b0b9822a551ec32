"""ExecuTorch's runtime on Qualcomm's x86 emulator. Runs in a `Worker`."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch

# The public `executorch.runtime` wraps this module, and imports the whole exporter to do so.
from executorch.extension.pybindings import _C as runtime


@functools.cache
def _program(path: Path) -> Any:
    return runtime._load_program(str(path))


@functools.cache
def _method(path: Path, name: str) -> Any:
    return _program(path).load_method(name)


def load(path: Path, method: str) -> None:
    _method(path, method)


def run(path: Path, method: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
    outputs = _method(path, method)([torch.from_numpy(array) for array in inputs])
    return [tensor.numpy() for tensor in outputs]
