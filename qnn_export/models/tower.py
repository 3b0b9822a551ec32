"""What a family's vision tower provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image

from qnn_export.errors import ExportError
from qnn_export.models.block import Block, BlockShape
from qnn_export.models.piece import Fused, Part, Piece, Stored


def require_sizes(config: Any, *names: str) -> None:
    for name in names:
        if not isinstance(size := getattr(config, name), int) or size < 1:
            raise ExportError(f"In config.json, {name} is {size!r}. Make it one number above zero.")


@dataclass
class Tile:
    """What the tower sees in one run: a picture, or a part of one."""

    # By wire, a row for each patch. Each run of `Tower.group` patches becomes one token.
    inputs: dict[str, torch.Tensor]
    offsets: torch.Tensor  # [tokens, position axes]: each token's place from the tile's start

    @property
    def patches(self) -> int:
        return len(self.inputs["patches"])

    def padded(self, patches: int) -> dict[str, torch.Tensor]:
        """Inputs for a bucket. Padding repeats real patches, so it stays within their ranges."""
        source = torch.arange(patches) % self.patches
        real = torch.arange(patches) < self.patches
        inputs = {wire: values[source] for wire, values in self.inputs.items()}
        if "window" in inputs:  # each patch's window becomes a mask
            inputs["window"] = (inputs["window"][:, None] == inputs["window"]) & real
        return inputs | {"mask": real}


class Tower:
    shape: BlockShape
    depth: int
    group: int  # patches to a token
    buckets: tuple[int, ...]  # the default patch counts
    calibration_patches: int
    resizable = False  # whether it takes other patch counts
    position_axes = 1
    # The decoder inputs whose picture rows the tower fills: x, then any added to early layers.
    outputs: Sequence[str] = ("x",)
    position_table: Stored | None = None  # learned positions, which the host looks up

    def __init__(self, config: Any) -> None:
        self.config, self.vision = config, config.vision_config

    def parts(self) -> list[Part]:
        raise NotImplementedError

    def fit(self, picture: Image, processor: Any, patches: int) -> tuple[Image, bool]:
        """The picture as the processor should get it, and whether it had to shrink."""
        return picture, False

    def processor_settings(self) -> dict[str, Any]:
        """What the image processor's attributes must be, for its patches to suit this tower."""
        return {}

    def processor_options(self) -> dict[str, Any]:
        return {}

    def tiles(self, inputs: Mapping[str, torch.Tensor], table: torch.Tensor | None) -> list[Tile]:
        """The pictures in a processor's output, in order."""
        raise NotImplementedError

    def block_part(self, piece: Block, n: int, prefix: str, names: Mapping[str, str]) -> Part:
        """Block `n`. `names` may give one `attention.qkv` in place of three layers."""
        sources: dict[str, str | Fused] = {ours: f"{prefix}.{name}" for ours, name in names.items()}
        if "attention.qkv" in names:
            fused, width = f"{prefix}.{names['attention.qkv']}", piece.shape.width
            for index, layer in enumerate(("query", "key", "value")):
                sources[f"attention.{layer}"] = Fused(fused, index * width, 3 * width)
        inputs = [f"tower.{n}", "window" if piece.shape.mask_rows else "mask"]
        inputs += ["cos", "sin"] * piece.shape.rotary
        return Part(
            f"vision.{n}", piece, sources, inputs, [f"tower.{n + 1}"], "vision", n, self.depth
        )

    def embedding_part(self, piece: Piece, name: str) -> Part:
        inputs = ["patches", "places"] if self.position_table else ["patches"]
        return Part("vision.embedding", piece, {"projection": name}, inputs, ["tower.0"], "vision")

    def merger_part(
        self, piece: Piece, sources: Mapping[str, str | None], after: int, output: str = "x"
    ) -> Part:
        name = "vision.merger" if output == "x" else f"vision.merger.{output}"
        return Part(name, piece, sources, [f"tower.{after}"], [output], "vision")
