"""Qwen3-VL: interleaved M-RoPE, learned vision positions, and DeepStack features."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from transformers.vision_utils import get_vision_interpolation_indices_and_weights

from qnn_export.errors import ExportError
from qnn_export.models.block import BlockShape
from qnn_export.models.ends import Merger
from qnn_export.models.family import Qwen3
from qnn_export.models.piece import Part, Stored
from qnn_export.models.qwen2_vl import Qwen2VLTower


class Qwen3VLTower(Qwen2VLTower):
    patch_bias = True
    names: Mapping[str, str] = {
        **Qwen2VLTower.names,
        "mlp.up": "mlp.linear_fc1",
        "mlp.down": "mlp.linear_fc2",
    }

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.taps = self.vision.deepstack_visual_indexes
        layers = config.text_config.num_hidden_layers
        if not len(set(self.taps) & set(range(self.depth))) == len(self.taps) <= layers:
            raise ExportError(
                f"deepstack_visual_indexes {list(self.taps)} must name different blocks below"
                f" {self.depth}, and at most {layers} of them."
            )
        self.outputs = ["x", *(f"deep.{n}" for n in range(len(self.taps)))]
        shape = self.vision.num_position_embeddings, self.shape.width
        self.position_table = Stored("visual.pos_embed.weight", shape)

    def block_shape(self) -> BlockShape:
        sizes = self.vision.hidden_size, self.vision.intermediate_size
        return self.shape_of(*sizes, gated=False, layer_norm=True)

    def with_mergers(self, blocks: list[Part]) -> list[Part]:
        def sources(prefix: str) -> dict[str, str]:
            names = {"norm": "norm", "hidden": "linear_fc1", "projection": "linear_fc2"}
            return {ours: f"visual.{prefix}.{name}" for ours, name in names.items()}

        sizes = self.shape, self.group, self.config.text_config.hidden_size
        tap, last = Merger(*sizes, deep=True, norm_last=True), Merger(*sizes, deep=True)
        parts, outputs = [], iter(self.outputs[1:])
        for n, block in enumerate(blocks):
            parts.append(block)
            if n in self.taps:
                stored = sources(f"deepstack_merger_list.{self.taps.index(n)}")
                parts.append(self.merger_part(tap, stored, n + 1, next(outputs)))
        return [*parts, self.merger_part(last, sources("merger"), self.depth)]

    def more_inputs(
        self, grid: torch.Tensor, places: torch.Tensor, table: torch.Tensor | None
    ) -> dict[str, torch.Tensor]:
        assert table is not None
        corners, shares = get_vision_interpolation_indices_and_weights(
            grid[None], math.isqrt(len(table)), "bilinear", True, self.merge
        )
        return {"places": (table[corners] * shares[..., None]).sum(1)}


class Qwen3VL(Qwen3):
    tower_type = Qwen3VLTower

    def frequency_axes(self) -> torch.Tensor:
        sections = self.mrope_sections([24, 20, 20], True)
        pairs = torch.arange(self.shape.head_dim // 2)
        return torch.where(pairs // 3 < sections[pairs % 3], pairs % 3, 0)
