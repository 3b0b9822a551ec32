"""The compiler and emulator processes, which exports share: starting one takes seconds."""

import functools
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from qnn_export.errors import BackendError
from qnn_export.htp.socs import Soc
from qnn_export.htp.worker import Worker

METHOD = "forward"
# The runtime never unloads a program, so its process is replaced when it holds this much.
_MOST_BYTES, _MOST_PROGRAMS = 256 * 2**20, 100
_OPERATOR_MISSING = "error: 0x:14"
_NO_KERNEL = "ExecuTorch has no CPU kernel for it"
# A worker's pipes serve one caller at a time.
lock = threading.RLock()


class Emulator:
    def __init__(self) -> None:
        self._worker = Worker("qnn_export.htp.native_emulator")
        self._loaded: dict[Path, int] = {}

    def run(self, path: Path, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Run a .pte, which must not change while it is in use."""
        with lock:
            full = sum(self._loaded.values()) > _MOST_BYTES or len(self._loaded) >= _MOST_PROGRAMS
            if full and path not in self._loaded:
                self._restart()
            self._loaded[path] = path.stat().st_size
            arrays = [np.require(tensor.numpy(), requirements="C") for tensor in inputs]
            try:
                outputs = self._worker.call("run", path, METHOD, arrays)
            except BackendError as error:
                self._restart()  # whatever failed may have left the library in any state
                if _OPERATOR_MISSING in str(error):
                    raise BackendError(_NO_KERNEL) from error
                raise
        return [torch.from_numpy(array) for array in outputs]

    def _restart(self) -> None:
        self._worker.close()
        self._loaded.clear()


@functools.cache
def compiler() -> Worker:
    return Worker("qnn_export.htp.native_compiler")


@functools.cache
def emulator(soc: Soc) -> Emulator:
    """One for each chip, for the library keeps the first that it is given."""
    return Emulator()


os.register_at_fork(after_in_child=compiler.cache_clear)
os.register_at_fork(after_in_child=emulator.cache_clear)
