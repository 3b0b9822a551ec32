"""Everything that can be decided, or refused, before any real work."""

import math
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

import torch

from qnn_export.errors import ExportError
from qnn_export.htp.socs import Soc
from qnn_export.models.checkpoint import Checkpoint
from qnn_export.models.family import Family
from qnn_export.models.piece import Part, Stored
from qnn_export.recipes import Place, Recipe
from qnn_export.runtime.prompts import Prompter

MAX_PATCHES = 4096
_CHUNK, _SCORED_ROWS = 128, 64
# Compile time and memory grow faster than a shard does.
_SHARD_BYTES, _SHARD_PARTS = 110e6, 8
# What a phone's HTP can map: one context, and all that are loaded.
_CONTEXT_BYTES, _LOADED_BYTES = 1.5e9, 3.5e9


@dataclass(frozen=True)
class Shape:
    """One method: the parts that it runs, on how many tokens, after how long a cache."""

    parts: list[Part]
    tokens: int
    past: int = 0


class Outline:
    """What follows from the configuration alone. `stored` names the checkpoint's tensors."""

    def __init__(
        self, family: Family, recipe: Recipe, context: int, stored: Container[str] = ()
    ) -> None:
        self.family, self.recipe, self.context = family, recipe, context
        with torch.device("meta"):
            self.vision = family.tower.parts() if family.tower else []
        self.layers, self.head = family.layers(), family.head(stored)
        self.parts = [*self.vision, *self.layers, self.head]
        self.embedding = family.embedding(stored)
        self.position_table = family.tower.position_table if family.tower else None
        self.frequencies = family.frequencies()
        places = [place for part in self.parts for place, _ in part.weight_places().values()]
        places += [Place("kv_cache", part.layer, part.layers) for part in self.layers]
        self.places = [*places, Place("embedding")]
        recipe.check_rules(self.places)

    def structure(self, part: Part) -> str:
        """A name that parts with one graph share: that of the first of them."""
        return next(other.name for other in self.parts if other.piece is part.piece)

    def weight_bytes(self, part: Part) -> float:
        return sum(
            shape.numel() * self.recipe.choose(place).weights.fitted(shape).bytes_per_weight
            for place, shape in part.weight_places().values()
        )

    def shapes(self, buckets: list[int]) -> dict[str, Shape]:
        chunk = min(_CHUNK, self.context // 2)
        return {
            "prefill": Shape(self.layers, chunk, self.context - chunk),
            "decode": Shape(self.layers, 1, self.context - 1),
            "head": Shape([self.head], 1),
            "score": Shape([self.head], _SCORED_ROWS),
            **{f"vision_{patches}": Shape(self.vision, patches) for patches in buckets},
        }

    def shards(self, parts: list[Part]) -> list[list[str]]:
        shards: list[list[Part]] = []
        for part in parts:
            joined = [*shards[-1], part] if shards else []
            if (
                0 < len(joined) <= _SHARD_PARTS
                and sum(map(self.weight_bytes, joined)) <= _SHARD_BYTES
            ):
                shards[-1] = joined
            else:
                shards.append([part])
        return [[part.name for part in shard] for shard in shards]

    def check_device_limits(self, soc: Soc, buckets: list[int]) -> None:
        sizes = {part.name: self.weight_bytes(part) for part in self.parts}
        total = sum(sizes.values())
        if not soc.shares_weights:  # each method then has its own copy
            total += sum(sizes[part.name] for part in self.layers)
            total += sum(sizes[part.name] for part in self.vision) * (len(buckets) - 1)
        largest = max(sizes, key=sizes.__getitem__)
        for what, size, limit in (
            (largest, sizes[largest], _CONTEXT_BYTES),
            ("the model", total, _LOADED_BYTES),
        ):
            if size > limit:
                raise ExportError(
                    f"With recipe {self.recipe.name}, {what} takes {size / 1e9:.1f} GB on the"
                    f" {soc.name}, past the HTP's {limit / 1e9:.1f} GB. Use a narrower recipe"
                    f"{'' if soc.shares_weights else ', fewer --buckets'} or a smaller model."
                )


class Plan(Outline):
    """An outline, and a checkpoint that has just the tensors for it."""

    def __init__(self, family: Family, folder: Path, recipe: Recipe, context: int) -> None:
        self.checkpoint = Checkpoint(folder)
        super().__init__(family, recipe, context, self.checkpoint)
        tensors = [each for part in self.parts for each in part.tensors().values()]
        wanted = [*tensors, self.embedding, self.position_table]
        self.checkpoint.check([each for each in wanted if isinstance(each, Stored)])


def check_before_download(
    family: Family, folder: Path, recipe: Recipe, context: int, soc: Soc, buckets: list[int]
) -> None:
    """Every refusal that needs only the small files in `folder`, and not the weights."""
    outline = Outline(family, recipe, context)
    outline.check_device_limits(soc, buckets)
    table = torch.zeros(outline.position_table.shape) if outline.position_table else None
    Prompter(folder, family, table).rehearse()


def choose_buckets(grids: list[tuple[int, int]], family: Family, context: int) -> list[int]:
    """Patch counts. Positions and the mask are inputs, so a bucket's proportions do not matter."""
    tower = family.tower
    if not tower:
        if grids:
            raise ExportError("This is a text model, and takes no --buckets.")
        return []
    side = math.isqrt(tower.group)
    for rows, columns in grids:
        bucket, patches = f"The bucket {rows}x{columns}", rows * columns
        if not tower.resizable and patches not in tower.buckets:
            raise ExportError(
                f"{bucket} cannot be used: this tower takes only {tower.buckets[0]} patches."
            )
        if rows % side or columns % side:
            raise ExportError(
                f"{bucket} must have multiples of {side} both ways, as patches are merged."
            )
        if patches > MAX_PATCHES:
            raise ExportError(f"{bucket} has {patches} patches, past the limit of {MAX_PATCHES}.")
        if patches // tower.group >= context:
            raise ExportError(
                f"{bucket} gives {patches // tower.group} tokens, which fill the context of"
                f" {context}. Give a larger --context."
            )
    usable = [patches for patches in tower.buckets if patches // tower.group < context]
    if not (grids or usable):
        raise ExportError(
            f"A picture's {tower.buckets[0] // tower.group} tokens fill the context of {context}."
            " Give a larger --context."
        )
    return sorted({rows * columns for rows, columns in grids} or usable)
