"""SmolVLM (Idefics3): a SigLIP tower on square tiles, and a Llama decoder."""

from collections.abc import Mapping
from typing import Any

import torch

from qnn_export.errors import ExportError
from qnn_export.models.block import ALL_BIASES, Block, BlockShape
from qnn_export.models.ends import Merger, PatchEmbedding
from qnn_export.models.family import Family
from qnn_export.models.piece import Part, Stored
from qnn_export.models.tower import Tile, Tower, require_sizes

_NAMES = {
    "attention.norm": "layer_norm1",
    "attention.query": "self_attn.q_proj",
    "attention.key": "self_attn.k_proj",
    "attention.value": "self_attn.v_proj",
    "attention.output": "self_attn.out_proj",
    "mlp.norm": "layer_norm2",
    "mlp.up": "mlp.fc1",
    "mlp.down": "mlp.fc2",
}


class SiglipTower(Tower):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        vision, heads = self.vision, self.vision.num_attention_heads
        require_sizes(vision, "num_hidden_layers", "num_attention_heads", "patch_size")
        require_sizes(config, "scale_factor")
        self.side = vision.image_size // vision.patch_size
        self.depth, self.group = vision.num_hidden_layers, config.scale_factor**2
        self.buckets, self.calibration_patches = (self.side**2,), self.side**2
        self.shape = BlockShape(
            *(vision.hidden_size, heads, heads, vision.hidden_size // heads),
            *(vision.intermediate_size, vision.layer_norm_eps, vision.hidden_act, ALL_BIASES),
            gated=False,
            layer_norm=True,
            rotary=False,
            mask_rows=False,
        )
        name = "vision_model.embeddings.position_embedding.weight"
        self.position_table = Stored(name, (self.side**2, vision.hidden_size))

    def parts(self) -> list[Part]:
        patch = self.vision.num_channels, self.vision.patch_size, self.vision.patch_size
        embedding = PatchEmbedding(self.shape.width, patch, bias=True, placed=True)
        block, layers = Block(self.shape), "vision_model.encoder.layers"
        merger = Merger(self.shape, self.group, self.config.text_config.hidden_size, deep=False)
        connector = {
            "norm": "vision_model.post_layernorm",
            "projection": "connector.modality_projection.proj",
            "projection.bias": None,  # only there to take the norm's bias
        }
        return [
            self.embedding_part(embedding, "vision_model.embeddings.patch_embedding"),
            *(self.block_part(block, n, f"{layers}.{n}", _NAMES) for n in range(self.depth)),
            self.merger_part(merger, connector, self.depth),
        ]

    def processor_options(self) -> dict[str, Any]:
        return {"do_image_splitting": False}  # the default's 17 tiles overflow the usual context

    def tiles(self, inputs: Mapping[str, torch.Tensor], table: torch.Tensor | None) -> list[Tile]:
        assert table is not None
        pixels, pixels_a_side = inputs["pixel_values"], self.vision.image_size
        size, side, scale = self.vision.patch_size, self.side, self.config.scale_factor
        mask = inputs.get("pixel_attention_mask")
        tile_shape = self.vision.num_channels, pixels_a_side, pixels_a_side
        if pixels.shape[-3:] != tile_shape or (mask is not None and not mask.all()):
            raise ExportError(
                f"Each tile in pixel_values must fill {pixels_a_side} pixels square, with no"
                " padding. Use this model's own processor."
            )
        pixels = pixels.reshape(-1, *tile_shape)
        # The pixel shuffle only reorders patches, so the host does it before the tower.
        order = (
            torch.arange(side**2).view(-1, scale, side // scale, scale).transpose(1, 2).flatten()
        )
        # As transformers rounds them, which is not the identity for every side.
        borders = torch.arange(1 / side, 1.0, 1 / side)
        steps = torch.bucketize(torch.arange(side) * (1 / torch.tensor(side)), borders, right=True)
        places = table[(steps[:, None] * side + steps).flatten()][order]
        patches = torch.nn.functional.unfold(pixels, size, stride=size).transpose(1, 2)[:, order]
        offsets = torch.arange(side**2 // self.group)[:, None]
        return [Tile({"patches": tile, "places": places}, offsets) for tile in patches]


class Idefics3(Family):
    tower_type = SiglipTower

    def __init__(self, config: Any) -> None:
        if (kind := config.text_config.model_type) != "llama":
            raise ExportError(f"SmolVLM with a {kind} decoder is not implemented. Use Llama's.")
        super().__init__(config)
