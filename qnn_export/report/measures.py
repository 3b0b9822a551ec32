"""What the report measures afresh: the effect of padding, and the emulator's agreement."""

from dataclasses import dataclass

from qnn_export.bundle.manifest import ShardCheck
from qnn_export.evaluation.features import Distance, View, distance, see, view_of
from qnn_export.evaluation.reference import Reference
from qnn_export.models.tower import Tile
from qnn_export.progress import progress_bar
from qnn_export.runtime.loop import Wires
from qnn_export.runtime.model import Model
from qnn_export.runtime.request import prepare, prepare_picture
from qnn_export.runtime.simulation import Simulation

PICTURE = "sample:cat"  # never calibrated on
_TEXT = (
    "The ferry left the harbour at 6:40, with 212 passengers and a crate of oranges. By noon the"
    " wind had turned, and the captain asked: should we wait, or go round the island? "
)


@dataclass
class PaddedRun:
    bucket: int
    patches: int
    output: str
    not_finite: int
    from_float: Distance | None  # transformers' tower, with no padding
    from_smallest: Distance | None  # the same picture with the least padding


class _NegativePadding(Tile):
    """Usual padding repeats the picture, so it would change little even with no mask at all."""

    def padded(self, patches: int) -> Wires:
        wires = super().padded(patches)
        wires["patches"][self.patches :].neg_()
        return wires


def sample_view(model: Model) -> View:
    """A picture that leaves even the smallest bucket some padding, if the tower allows."""
    return view_of(model, PICTURE, max(model.manifest.buckets[0] * 3 // 4, 1), quiet=True)


def float_features(model: Model, view: View, source: str | None) -> Wires:
    with Reference(model.bundle, source).loaded(tower_only=True) as exact:
        return exact.see(view.inputs)


def measure_padding(model: Model, view: View, wanted: Wires | None) -> list[PaddedRun]:
    """One picture in every bucket, so that only the padding differs between the runs."""
    runs, smallest, buckets = [], Wires(), model.manifest.buckets
    tile = _NegativePadding(**vars(view.tile))
    with progress_bar("Padded pictures", sum(buckets)) as bar:
        for bucket in buckets:
            seen = see(model, tile, bucket).rows
            for wire in sorted(seen, key=lambda wire: (wire != "x", wire)):
                run = PaddedRun(
                    bucket=bucket,
                    patches=tile.patches,
                    output=wire,
                    not_finite=int((~seen[wire].isfinite()).sum()),
                    from_float=distance(seen[wire], wanted[wire]) if wanted else None,
                    from_smallest=distance(seen[wire], smallest[wire]) if smallest else None,
                )
                runs.append(run)
            smallest = smallest or seen
            bar.update(bucket)
    return runs


def check_all_shards(model: Model) -> list[ShardCheck]:
    # Only this measure pays for importing ExecuTorch.
    from qnn_export.htp.socs import find_soc
    from qnn_export.runtime.agreement import check_shards, sample_inputs

    manifest, simulation = model.manifest, Simulation(model.network, model.manifest.methods)
    ids = model.prompter.tokenizer(_TEXT * 4)["input_ids"][: manifest.methods["prefill"].tokens]
    request = prepare(model.prompter.prompt({"input_ids": ids}), manifest)
    pictures = []
    if manifest.buckets:
        tile = sample_view(model).tile
        pictures = [prepare_picture(tile, manifest, bucket=size) for size in manifest.buckets]
    samples, checks = sample_inputs(simulation, manifest, request, pictures), []
    total = sum(len(manifest.methods[name].shards) for name in samples)
    with progress_bar("Shards on the emulator", total) as bar:
        for name, inputs in samples.items():
            for check in check_shards(simulation, find_soc(manifest.soc), name, inputs):
                checks.append(check)
                bar.update()
    return checks
