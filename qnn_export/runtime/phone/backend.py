"""Methods that the bundle's model.pte lacks, such as a tower cut in segments, on a phone."""

from collections.abc import Mapping, Sequence

import torch

from qnn_export.bundle.compiler import Compiler
from qnn_export.bundle.manifest import Method
from qnn_export.bundle.network import Network
from qnn_export.cache import Cache
from qnn_export.htp.socs import Soc
from qnn_export.runtime.phone.engine import run_pte


class PhoneBackend:
    """Each call sends the method anew, so this is for finding faults, not for generating."""

    def __init__(
        self, network: Network, methods: Mapping[str, Method], soc: Soc, serial: str | None
    ) -> None:
        self.network, self.methods, self.soc, self.serial = network, methods, soc, serial

    def ready(self, methods: Sequence[str]) -> None:
        """Nothing stays loaded between calls."""

    def call(self, method: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        with Cache() as cache:
            compiler = Compiler(self.network, self.methods, self.soc, cache)
            program = compiler.twin([method])
            return run_pte(program, inputs, self.soc, self.serial, compiler.version, method)
