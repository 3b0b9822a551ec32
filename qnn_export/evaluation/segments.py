"""Run the tower cut into segments, and compare each with float, to find where it goes wrong."""

from collections.abc import Iterator, Sequence

import torch
from pydantic import BaseModel

from qnn_export.bundle.manifest import Method, Port
from qnn_export.evaluation.features import Distance, distance, unrotated
from qnn_export.models.checkpoint import Checkpoint
from qnn_export.models.piece import Part
from qnn_export.models.tower import Tile
from qnn_export.progress import progress_bar
from qnn_export.runtime.loop import Wires
from qnn_export.runtime.model import Model
from qnn_export.runtime.request import prepare_picture
from qnn_export.runtime.simulation import Simulation, decoded

_STREAM = "tower."  # the wires between blocks


class SegmentResult(BaseModel):
    """One output of a segment. Padding is left out, and float has none."""

    parts: list[str]
    output: str
    total: Distance  # from the float tower, run from the picture
    own: Distance  # from the float segment, given what this segment was given
    simulation: Distance | None  # from the simulated segment, likewise


def cut(parts: Sequence[Part], blocks: int) -> list[list[Part]]:
    """The patch embedding alone, runs of `blocks` blocks, then the last merger alone."""
    segments = [[parts[0]]]
    for part in parts[1:-1]:  # a merger in the middle stays with the block that it reads
        if part.layer is not None and part.layer % blocks == 0:
            segments.append([])
        segments[-1].append(part)
    return [*segments, [parts[-1]]]


def compare_segments(
    model: Model, checkpoint: Checkpoint, tile: Tile, blocks: int
) -> Iterator[SegmentResult]:
    tower, picture = model.prompter.family.tower, prepare_picture(tile, model.manifest)
    assert tower
    with torch.device("meta"):
        segments = cut(tower.parts(), blocks)
    name, shards = picture.method, [[part.name for part in each] for each in segments]
    method = model.manifest.methods[name].model_copy(update={"shards": shards})
    ends = [model.network.shard_ports(name, method, n) for n in range(len(shards))]
    # As the method returns what every segment makes, one run shows them all.
    method.outputs = [port for _, made in ends for port in made]
    outputs = model.backend({name: method}).call(name, picture.inputs)
    stored = _named(method.inputs, picture.inputs) | _named(method.outputs, outputs)

    def plain(port: Port, values: torch.Tensor) -> torch.Tensor:
        count = tile.patches if port.name.startswith(_STREAM) else picture.tokens
        return unrotated(model, decoded(port, values).flatten(0, -2)[:count])

    given = tile.padded(tile.patches)
    if "places" in given:
        given["places"] = unrotated(model, given["places"])
    exact = dict(given)
    simulation = _simulation(model, {name: method})
    with progress_bar("Comparing", len(segments)) as bar:
        for parts, names, (taken, made) in zip(segments, shards, ends, strict=True):
            arrived = (port for port in taken if port.name.startswith(_STREAM))
            alone = given | {port.name: plain(port, stored[port.name]) for port in arrived}
            for part in parts:
                _run_float(part, checkpoint, tile.patches, [exact, alone])
            simulated = {}
            if simulation:
                inputs = [stored[port.name] for port in taken]
                simulated = _named(made, simulation.run(name, names, taken, made, inputs))
            for port in made:
                actual = plain(port, stored[port.name])
                twin = plain(port, simulated[port.name]) if simulated else None
                yield SegmentResult(
                    parts=names,
                    output=port.name,
                    total=distance(actual, exact[port.name]),
                    own=distance(actual, alone[port.name]),
                    simulation=None if twin is None else distance(actual, twin),
                )
            bar.update()


def _simulation(model: Model, methods: dict[str, Method]) -> Simulation | None:
    return None if model.target == "simulation" else Simulation(model.network, methods)


def _named(ports: Sequence[Port], values: Sequence[torch.Tensor]) -> Wires:
    return {port.name: value for port, value in zip(ports, values, strict=True)}


@torch.no_grad()
def _run_float(part: Part, checkpoint: Checkpoint, patches: int, streams: list[Wires]) -> None:
    """Adds the part's output to each stream. Only this part's weights are read."""
    stored = checkpoint.weights(part)
    weights = {
        name: stored[name.replace(".", "/")].reshape(blank.shape)
        for name, blank in part.piece.state_dict().items()
    }
    examples = part.piece.examples(patches, 0)
    for wires in streams:
        pairs = zip(part.inputs, examples, strict=True)
        inputs = tuple(wires[wire].reshape(example.shape) for wire, example in pairs)
        results = torch.func.functional_call(part.piece, weights, inputs)
        wires |= zip(part.outputs, results, strict=True)
