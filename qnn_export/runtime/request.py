"""A prompt made ready for a bundle's methods. Nothing past this point knows the model."""

from dataclasses import dataclass

import torch

from qnn_export.bundle.manifest import Manifest
from qnn_export.errors import ExportError
from qnn_export.models.tower import Tile
from qnn_export.runtime.prompts import Prompt


@dataclass
class Picture:
    """The first `tokens` rows of each output replace those of the decoder input of that name."""

    method: str
    inputs: list[torch.Tensor]
    first_token: int
    tokens: int


@dataclass
class Request:
    ids: torch.Tensor  # int64 [tokens]
    positions: torch.Tensor  # float32 [tokens, position axes]
    pictures: list[Picture]
    kept: int = 0  # how many of the first tokens are in the cache already


def prepare(prompt: Prompt, manifest: Manifest) -> Request:
    if len(prompt.ids) > manifest.context:
        raise ExportError(
            f"The prompt has {len(prompt.ids)} tokens, more than the context of {manifest.context}."
            " Shorten it, or export with a larger --context."
        )
    pictures = [prepare_picture(tile, manifest, first) for first, tile in prompt.tiles]
    return Request(prompt.ids, prompt.positions.float(), pictures)


def prepare_picture(
    tile: Tile, manifest: Manifest, first_token: int = 0, bucket: int = 0
) -> Picture:
    """In the smallest bucket that holds it, unless `bucket` names one."""
    fitting = [size for size in manifest.buckets if size >= tile.patches]
    if not fitting:
        raise ExportError(
            f"A picture has {tile.patches} patches, more than the largest bucket's"
            f" {manifest.buckets[-1]}. Scale it down, or export with larger --buckets."
        )
    if bucket and bucket not in fitting:
        raise ExportError(
            f"No bucket of {bucket} patches holds this picture. Choose one of {fitting}."
        )
    name = f"vision_{bucket or fitting[0]}"
    wires = tile.padded(bucket or fitting[0])
    inputs = [wires[port.name].reshape(port.shape) for port in manifest.methods[name].inputs]
    return Picture(name, inputs, first_token, len(tile.offsets))
