"""Qwen2-VL: M-RoPE in the decoder, and a rotary tower that takes any aspect ratio."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from PIL.Image import Image, Resampling
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
from transformers.vision_utils import get_vision_position_ids

from qnn_export.errors import ExportError
from qnn_export.models.block import ALL_BIASES, Block, BlockShape
from qnn_export.models.ends import Merger, PatchEmbedding
from qnn_export.models.family import Qwen2
from qnn_export.models.piece import Part
from qnn_export.models.tower import Tile, Tower, require_sizes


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
        require_sizes(self.vision, "depth", "num_heads", "spatial_merge_size")
        require_sizes(self.vision, "patch_size", "temporal_patch_size")
        self.merge = self.vision.spatial_merge_size
        self.depth, self.group, self.shape = self.vision.depth, self.merge**2, self.block_shape()
        if (kind := self.vision.rope_parameters["rope_type"]) != "axial":
            raise ExportError(f"The vision RoPE type {kind!r} is not implemented. Use axial.")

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
        exact, most = (picture.width / side, picture.height / side), max(patches // self.group, 1)
        try:
            own = smart_resize(*picture.size, side, limits["shortest_edge"], limits["longest_edge"])
            grid = [size // side for size in own]
        except ValueError:  # a sliver, which the processor would refuse
            grid = [max(round(size), 1) for size in exact]
        if crowded := math.prod(grid) > most:
            grid = [max(int(size * math.sqrt(most / math.prod(exact))), 1) for size in exact]
            grid = [min(size, most) for size in grid]  # a sliver's short side was rounded up
        size, method = (grid[0] * side, grid[1] * side), processor.image_processor.resample
        shrunk = crowded and math.prod(grid) < math.prod(exact)
        return picture.resize(size, Resampling(method)), shrunk

    def processor_settings(self) -> dict[str, Any]:
        sizes = {name: getattr(self.vision, name) for name in ("patch_size", "temporal_patch_size")}
        return sizes | {"merge_size": self.merge}

    def processor_options(self) -> dict[str, Any]:
        return {"do_resize": False}

    def tiles(self, inputs: Mapping[str, torch.Tensor], table: torch.Tensor | None) -> list[Tile]:
        if inputs.get("image_grid_thw") is None:
            raise ExportError(
                "pixel_values came without image_grid_thw. Pass all the processor's outputs."
            )
        grids, pixels, vision = inputs["image_grid_thw"], inputs["pixel_values"], self.vision
        misshapen = grids.shape[1:] != (3,) or grids.is_floating_point()
        if misshapen or (grids < 1).any() or (grids[:, 1:] % self.merge).any():
            raise ExportError(
                "image_grid_thw must give each picture's frames, rows and columns, the last two as"
                f" multiples of {self.merge}. Use this model's own processor."
            )
        if (grids[:, 0] != 1).any():
            raise ExportError("Video is not implemented. Pass its frames as pictures.")
        values = vision.in_channels * vision.temporal_patch_size * vision.patch_size**2
        if list(pixels.shape) != (wanted := [int(grids.prod(1).sum()), values]):
            raise ExportError(
                f"pixel_values has shape {list(pixels.shape)}, but image_grid_thw and the model"
                f" imply {wanted}. Use this model's own processor."
            )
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
        return torch.arange(3).repeat_interleave(self.mrope_sections([16, 24, 24], False))
