"""Compare the emulator with the simulation, one shard at a time."""

import math
from collections.abc import Iterator, Mapping

import torch

from qnn_export.bundle.manifest import Method, ShardCheck
from qnn_export.htp.socs import Soc
from qnn_export.quantizer.metrics import relative_error
from qnn_export.runtime.emulator import Emulator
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
