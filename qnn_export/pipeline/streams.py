"""Calibration samples on their way through the model, in float and quantized side by side."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file

from qnn_export.bundle.parts import save_tensors
from qnn_export.pipeline.corpus import Corpus
from qnn_export.pipeline.plan import Plan
from qnn_export.pipeline.tables import embeddings

Wires = dict[str, torch.Tensor]
HIDDEN_PAST = 8  # a window has no past, but its graph needs a cache: a short, masked one


@dataclass
class Stream:
    given: Wires  # masks, tables and patches, which are the same for both models
    held_out: bool
    exact: Wires = field(default_factory=dict)
    rounded: Wires = field(default_factory=dict)

    def read(self, wires: Sequence[str], exact: bool) -> list[torch.Tensor]:
        made = self.exact if exact and self.exact else self.rounded
        # All layers' caches are the one empty cache.
        return [made[w] if w in made else self.given[w.partition(".")[0]] for w in wires]


class Streams:
    def __init__(self, plan: Plan, corpus: Corpus, device: torch.device) -> None:
        self.plan, self.corpus, self.device = plan, corpus, device
        tower, shape = plan.family.tower, plan.family.shape
        patches = tower.calibration_patches if tower else 0
        self.pictures = [self._stream(tile.padded(patches), held) for tile, held in corpus.tiles]
        self.windows = []
        empty = torch.zeros(shape.kv_heads, HIDDEN_PAST, shape.head_dim)
        for window in corpus.windows:
            angles = window.positions.float() @ plan.frequencies
            mask = torch.nn.functional.pad(window.mask(), (HIDDEN_PAST, 0))
            given = {
                "mask": mask,
                "cos": angles.cos(),
                "sin": angles.sin(),
                "keys": empty,
                "values": empty,
            }
            self.windows.append(self._stream(given, window.held_out))

    def _stream(self, given: Wires, held_out: bool) -> Stream:
        return Stream({wire: value.to(self.device) for wire, value in given.items()}, held_out)

    def start_text(self) -> None:
        """Embed each window's tokens, and put the tower's outputs in the pictures' places."""
        windows, tower = self.corpus.windows, self.plan.family.tower
        rows = torch.cat([window.picture_rows for window in windows]).to(self.device)
        embedded = embeddings(self.plan, torch.cat([window.ids for window in windows]))
        for exact, text in zip((True, False), embedded, strict=True):
            for wire in tower.outputs if tower else ["x"]:
                values = (
                    text.to(self.device)
                    if wire == "x"
                    else torch.zeros_like(text, device=self.device)
                )
                if self.pictures:
                    seen = [
                        stream.read([wire], exact)[0].flatten(0, -2)[: len(tile.offsets)]
                        for stream, (tile, _) in zip(self.pictures, self.corpus.tiles, strict=True)
                    ]
                    values[rows >= 0] = torch.cat(seen)[rows[rows >= 0]]
                for stream, piece in zip(self.windows, values.chunk(len(windows)), strict=True):
                    (stream.exact if exact else stream.rounded)[wire] = piece

    def keep_only(self, wires: Collection[str]) -> None:
        for table in self._tables().values():
            for wire in table.keys() - wires:
                del table[wire]

    def save(self, path: Path, done: int) -> None:
        tensors = {
            f"{key} {wire}": value
            for key, table in self._tables().items()
            for wire, value in table.items()
        }
        save_tensors(path, tensors | {"done": torch.tensor(done)})

    def restore(self, path: Path) -> int:
        """How many parts the saved streams had been through."""
        tensors, tables = load_file(path, str(self.device)), self._tables()
        done = int(tensors.pop("done"))
        for name, value in tensors.items():
            key, wire = name.split()
            tables[key][wire] = value.clone()
        return done

    def _tables(self) -> dict[str, Wires]:
        streams = enumerate(self.pictures + self.windows)
        return {
            f"{n}/{kind}": getattr(each, kind)
            for n, each in streams
            for kind in ("exact", "rounded")
        }
