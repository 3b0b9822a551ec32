"""A bundle's methods in PyTorch, with every tensor on the grid that the device uses."""

import functools
from collections.abc import Mapping, Sequence

import torch
from safetensors.torch import load_file

from qnn_export.bundle.embedding import Embed
from qnn_export.bundle.manifest import Method, Port
from qnn_export.bundle.network import Network, port_encoding
from qnn_export.bundle.parts import TABLES
from qnn_export.quantizer.simulation import simulate


class Simulation:
    def __init__(self, network: Network, methods: Mapping[str, Method]) -> None:
        self.network, self.methods = network, methods
        self._quantized = functools.cache(network.quantized)
        self._embed = Embed(load_file(network.folder / TABLES))

    def ready(self, methods: Sequence[str]) -> None:
        for name in methods:
            for shard in self.methods[name].shards:
                for part in shard:
                    self._quantized(part)
                    self.network.graph(name, part)

    def call(self, method: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if method == "embed":
            return list(self._embed(*inputs))
        described = self.methods[method]
        parts = [part for shard in described.shards for part in shard]
        return self.run(method, parts, described.inputs, described.outputs, inputs)

    def run(
        self,
        method: str,
        parts: Sequence[str],
        taken: Sequence[Port],
        made: Sequence[Port],
        inputs: Sequence[torch.Tensor],
    ) -> list[torch.Tensor]:
        """Any run of a method's parts, with inputs and outputs held as their ports say."""
        stored = {port.name: (port, value) for port, value in zip(taken, inputs, strict=True)}
        wires: dict[str, torch.Tensor] = {}
        for part in parts:
            summary = self.network.parts[part]
            values = [wires[w] if w in wires else decoded(*stored[w]) for w in summary.inputs]
            results = simulate(self.network.graph(method, part), self._quantized(part), values)
            wires |= zip(summary.outputs, results, strict=True)
        encodings = [(port_encoding(port), wires[port.name]) for port in made]
        return [encoding.encode(value) if encoding else value for encoding, value in encodings]


def decoded(port: Port, stored: torch.Tensor) -> torch.Tensor:
    encoding = port_encoding(port)
    return encoding.decode(stored) if encoding else stored
