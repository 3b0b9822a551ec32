"""What a bundle holds: its sizes, and what runs where."""

from collections import Counter
from dataclasses import dataclass

from safetensors.torch import load_file

from qnn_export.bundle.embedding import Embed
from qnn_export.bundle.folder import HOST, PROCESSOR, PROGRAM, Bundle
from qnn_export.bundle.manifest import Manifest
from qnn_export.bundle.network import Network
from qnn_export.bundle.parts import TABLES
from qnn_export.graph import nodes

_GROUPS = {"vision": "Vision tower", "decoder": "Decoder layers", "head": "Head"}
_PLACES = {
    PROGRAM: "goes to the phone",
    HOST: "quantized weights for the simulation and emulator; stays here",
    PROCESSOR: "tokenizer and picture settings",
}


@dataclass
class Size:
    name: str
    bytes: int
    note: str


@dataclass
class Placement:
    method: str
    tokens: int
    shards: int
    operators: int


def file_sizes(bundle: Bundle) -> list[Size]:
    sizes: Counter[str] = Counter()
    for name in bundle.checksums:
        sizes[name.partition("/")[0]] += (bundle.folder / name).stat().st_size
    return [Size(n + "/" * (n != PROGRAM), sizes[n], note) for n, note in _PLACES.items()]


def program_sizes(bundle: Bundle) -> list[Size]:
    sizes = []
    for prefix, label in _GROUPS.items():
        if parts := [part for part in bundle.manifest.parts if part.name.startswith(prefix)]:
            formats = Counter(format for part in parts for format in part.formats.values())
            note = ", ".join(f"{count} in {name}" for name, count in formats.most_common())
            sizes.append(Size(label, sum(p.weight_bytes for p in parts), f"matrices: {note}"))
    tables = Embed(load_file(bundle.folder / HOST / TABLES)).buffers()
    sizes.append(Size("Embeddings", sum(each.nbytes for each in tables), "the CPU's token table"))
    rest = (bundle.folder / PROGRAM).stat().st_size - sum(size.bytes for size in sizes)
    return sizes + [Size("The rest", rest, "compiled graphs")] * (rest > 0)


def placements(manifest: Manifest, network: Network) -> list[Placement]:
    """An export fails if the HTP refuses any operator of a shard, so all of these are on it."""
    rows = []
    for name, method in manifest.methods.items():
        parts = [part for shard in method.shards for part in shard]
        operators = sum(len(list(nodes.calls(network.graph(name, part)))) for part in parts)
        rows.append(Placement(name, method.tokens, len(method.shards), operators))
    return rows
