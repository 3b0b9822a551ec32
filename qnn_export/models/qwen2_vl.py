"""Qwen2-VL: M-RoPE in the decoder, and a rotary tower that takes any aspect ratio."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from PIL.Image import Image, Resampling
from transformers.vision_utils import get_vision_position_ids

from qnn_export.errors import ExportError
from qnn_export.models.block import ALL_BIASES, Block, BlockShape
from qnn_export.models.ends import Merger, PatchEmbedding
from qnn_export.models.family import Qwen2
from qnn_export.models.piece import Part
from qnn_export.models.tower import Tile, Tower


class Qwen2VLTower(Tower):
    buckets = (192, 384, 576, 768, 936)
    calibration_patches = 768
    resizable = True
    position_axes = 3
    patch_bias = False
    names: Mapping[str, str] = {
        "attention.norm": "norm1",
        "attention.qkv": "attn.qkv",
        "attention.output": "attn.proj",
        "mlp.norm": "norm2",
        "mlp.up": "mlp.fc1",
        "mlp.down": "mlp.fc2",
    }

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.merge = self.vision.spatial_merge_size
        self.depth, self.group, self.shape = self.vision.depth, self.merge**2, self.block_shape()
        if (kind := self.vision.rope_parameters["rope_type"]) != "axial":
            raise ExportError(f"The vision RoPE type {kind!r} is not implemented.")

    def block_shape(self) -> BlockShape:
        width = self.vision.embed_dim
        return self.shape_of(
            width, int(width * self.vision.mlp_ratio), gated=False, layer_norm=True
        )

    def shape_of(self, width: int, ffn: int, gated: bool, layer_norm: bool) -> BlockShape:
        heads, activation = self.vision.num_heads, self.vision.hidden_act
        sizes = width, heads, heads, width // heads, ffn
        return BlockShape(*sizes, 1e-6, activation, ALL_BIASES, gated, layer_norm, mask_rows=False)

    def parts(self) -> list[Part]:
        vision, side = self.vision, self.vision.patch_size
        patch = vision.in_channels, vision.temporal_patch_size, side, side
        embedding = PatchEmbedding(
            self.shape.width, patch, self.patch_bias, bool(self.position_table)
        )
        blocks = [
            self.block_part(piece, n, f"visual.blocks.{n}", self.names)
            for n, piece in enumerate(self.blocks())
        ]
        return [
            self.embedding_part(embedding, "visual.patch_embed.proj"),
            *self.with_mergers(blocks),
        ]

    def blocks(self) -> list[Block]:
        return [Block(self.shape)] * self.depth

    def with_mergers(self, blocks: list[Part]) -> list[Part]:
        piece = Merger(self.shape, self.group, self.config.text_config.hidden_size, deep=True)
        names = {"norm": "ln_q", "hidden": "mlp.0", "projection": "mlp.2"}
        sources = {ours: f"visual.merger.{name}" for ours, name in names.items()}
        return [*blocks, self.merger_part(piece, sources, self.depth)]

    def fit(self, picture: Image, processor: Any, patches: int) -> tuple[Image, bool]:
        """The processor's own choice of size, but within the bucket whatever the proportions."""
        side, limits = self.vision.patch_size * self.merge, processor.image_processor.size
        most = max(min(patches // self.group, limits["longest_edge"] // side**2), 1)
        exact = picture.width / side, picture.height / side
        grid = [max(round(size), 1) for size in exact]
        shrunk, least = math.prod(grid) > most, limits["shortest_edge"] / side**2
        if math.prod(grid) < least and not shrunk:
            grid = [math.ceil(size * math.sqrt(least / math.prod(exact))) for size in exact]
        if math.prod(grid) > most:
            grid = [max(int(size * math.sqrt(most / math.prod(exact))), 1) for size in exact]
            grid = [min(size, most) for size in grid]  # a sliver's short side was rounded up
        return picture.resize((grid[0] * side, grid[1] * side), Resampling.BICUBIC), shrunk

    def processor_options(self) -> dict[str, Any]:
        return {"do_resize": False}

    def tiles(self, inputs: Mapping[str, Any], table: torch.Tensor | None) -> list[Tile]:
        if inputs.get("image_grid_thw") is None:
            raise ExportError(
                "pixel_values came without image_grid_thw. Pass all the processor's outputs."
            )
        grids = torch.as_tensor(inputs["image_grid_thw"])
        pixels = torch.as_tensor(inputs["pixel_values"]).float()
        if (grids[:, 0] != 1).any():
            raise ExportError("Video is not implemented. Pass its frames as pictures.")
        if len(pixels) != grids.prod(1).sum():
            raise ExportError("pixel_values and image_grid_thw disagree on the number of patches.")
        dim, theta = self.shape.head_dim // 2, self.vision.rope_parameters["rope_theta"]
        speeds = 1 / theta ** (torch.arange(0, dim, 2) / dim)
        tiles = []
        for grid, patches in zip(grids, pixels.split(grids.prod(1).tolist()), strict=True):
            places = get_vision_position_ids(grid[None], self.merge)  # [patches, (row, column)]
            angles = (places[..., None] * speeds).flatten(1)
            wires = {"patches": patches, "cos": angles.cos(), "sin": angles.sin()}
            offsets = torch.nn.functional.pad(places[:: self.group] // self.merge, (1, 0))
            tiles.append(Tile(wires | self.more_inputs(grid, places, table), offsets))
        return tiles

    def more_inputs(
        self, grid: torch.Tensor, places: torch.Tensor, table: torch.Tensor | None
    ) -> dict[str, torch.Tensor]:
        return {}


class Qwen2VL(Qwen2):
    tower_type: type[Tower] = Qwen2VLTower

    def frequency_axes(self) -> torch.Tensor:
        sections = self.text.rope_parameters.get("mrope_section", [16, 24, 24])
        if sum(sections) != self.shape.head_dim // 2:
            raise ExportError(
                f"mrope_section {sections} must add up to {self.shape.head_dim // 2}."
            )
        return (torch.arange(len(sections)) % 3).repeat_interleave(torch.tensor(sections))
