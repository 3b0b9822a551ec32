"""Qwen2.5-VL: Qwen2-VL with RMSNorm, a gated MLP and windowed attention in the tower."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from qnn_export.models.block import Block, BlockShape
from qnn_export.models.qwen2_vl import Qwen2VL, Qwen2VLTower


class Qwen25VLTower(Qwen2VLTower):
    names: Mapping[str, str] = {
        **Qwen2VLTower.names,
        **{f"mlp.{layer}": f"mlp.{layer}_proj" for layer in ("gate", "up", "down")},
    }

    def block_shape(self) -> BlockShape:
        sizes = self.vision.hidden_size, self.vision.intermediate_size
        return self.shape_of(*sizes, gated=True, layer_norm=False)

    def blocks(self) -> list[Block]:
        whole, windowed = Block(self.shape), Block(replace(self.shape, mask_rows=True))
        full_attention = self.vision.fullatt_block_indexes
        return [whole if n in full_attention else windowed for n in range(self.depth)]

    def more_inputs(
        self, grid: torch.Tensor, places: torch.Tensor, table: torch.Tensor | None
    ) -> dict[str, torch.Tensor]:
        # A mask keeps attention inside each window, so the patches need no sorting.
        side = self.vision.window_size // self.vision.patch_size // self.merge * self.merge
        row, column = (places // side).unbind(1)
        return {"window": row * grid[2] + column}


class Qwen25VL(Qwen2VL):
    tower_type = Qwen25VLTower
