"""Compare the emulator with the simulation, one shard at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch

from qnn_export.bundle.manifest import Manifest, Method, ShardCheck
from qnn_export.htp.socs import Soc
from qnn_export.quantizer.metrics import relative_error
from qnn_export.runtime.emulator import Emulator
from qnn_export.runtime.loop import Loop, Wires
from qnn_export.runtime.request import Picture, Request
from qnn_export.runtime.simulation import Simulation, decoded


def check_shards(
    simulation: Simulation, soc: Soc, name: str, inputs: Mapping[str, torch.Tensor]
) -> Iterator[ShardCheck]:
    """Each shard gets the simulation's inputs, so that a fault shows where it is."""
    network, method = simulation.network, simulation.methods[name]
    wires = {port.name: inputs[port.name].reshape(port.shape) for port in method.inputs}
    for index, parts in enumerate(method.shards):
        taken, made = network.shard_ports(name, method, index)
        values = [wires[port.name] for port in taken]
        wanted = simulation.run(name, parts, taken, made, values)
        alone = Method(tokens=method.tokens, inputs=taken, outputs=made, shards=[parts])
        actual = Emulator(network, {name: alone}, soc).call(name, values)
        errors = (
            relative_error(decoded(port, one), decoded(port, other))
            for port, one, other in zip(made, actual, wanted, strict=True)
        )
        yield ShardCheck(method=name, shard=index, decibels=-10 * math.log10(max(*errors, 1e-12)))
        wires |= {port.name: value for port, value in zip(made, wanted, strict=True)}


def sample_inputs(
    simulation: Simulation, manifest: Manifest, request: Request, pictures: Sequence[Picture]
) -> dict[str, Wires]:
    """What each HTP method is first given, when the loop answers `request` and sees `pictures`."""
    recorder = _Recorder(simulation)
    loop = Loop(manifest.model_copy(update={"stop_tokens": []}), recorder)
    list(loop.generate(request, 2))  # the second token takes a step of decode
    for picture in pictures:
        recorder.note(picture.method, picture.inputs)
    return {
        name: recorder.inputs[name]
        for name, method in manifest.methods.items()
        if method.shards and name in recorder.inputs
    }


class _Recorder:
    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.inputs: dict[str, Wires] = {}

    def ready(self, methods: Sequence[str]) -> None:
        self.simulation.ready(methods)

    def call(self, method: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        self.note(method, inputs)
        return self.simulation.call(method, inputs)

    def note(self, method: str, inputs: Sequence[torch.Tensor]) -> None:
        if method not in self.inputs:
            pairs = zip(self.simulation.methods[method].inputs, inputs, strict=True)
            self.inputs[method] = {port.name: value.clone() for port, value in pairs}
