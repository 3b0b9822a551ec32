"""A bundle's methods on Qualcomm's x86 emulator, compiled again without shared weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from qnn_export.bundle.compiler import Compiler
from qnn_export.bundle.manifest import Method
from qnn_export.bundle.network import Network
from qnn_export.cache import Cache
from qnn_export.htp.socs import Soc
from qnn_export.htp.worker import Worker


class Emulator:
    def __init__(self, network: Network, methods: Mapping[str, Method], soc: Soc) -> None:
        self.network, self.methods, self.soc = network, methods, soc
        self._worker = Worker("qnn_export.htp.native_emulator")
        self._loaded: dict[str, Path] = {}

    def ready(self, methods: Sequence[str]) -> None:
        if not (missing := [name for name in dict.fromkeys(methods) if name not in self._loaded]):
            return
        with Cache() as cache:
            compiler = Compiler(self.network, self.methods, self.soc, cache)
            for name in missing:
                twin = compiler.twin([name])
                self._worker.call("load", twin, name)
                self._loaded[name] = twin

    def call(self, method: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        self.ready([method])
        arrays = [value.contiguous().numpy() for value in inputs]
        try:
            outputs = self._worker.call("run", self._loaded[method], method, arrays)
        except BaseException:
            self._worker.close()
            self._loaded.clear()
            raise
        return [torch.from_numpy(array) for array in outputs]
