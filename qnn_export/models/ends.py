"""The pieces before and after the blocks: patch embedding, merger and head."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qnn_export.models.block import BlockShape
from qnn_export.models.piece import Piece, norm, rows
from qnn_export.passes.linear_to_conv import token_grid

# The compiler's time grows much faster than a convolution's width.
_HEAD_SLICE = 8192


class PatchEmbedding(Piece):
    """(patches, [learned positions]) -> (x,)"""

    writers = ("projection",)

    def __init__(self, width: int, patch: tuple[int, ...], bias: bool, placed: bool) -> None:
        super().__init__()
        self.width, self.patch, self.placed = width, patch, placed
        kind = nn.Conv3d if len(patch) == 4 else nn.Conv2d
        self.projection = kind(patch[0], width, patch[1:], patch[1:], bias=bias)  # type: ignore[arg-type]

    def forward(self, patches: Tensor, *places: Tensor) -> tuple[Tensor]:
        x = self.projection(patches.reshape(-1, *self.patch)).reshape(*patches.shape[:3], -1)
        return (x + places[0] if places else x,)

    def examples(self, tokens: int, past: int) -> list[Tensor]:
        patches = rows(tokens, math.prod(self.patch))
        return [patches, rows(tokens, self.width)] if self.placed else [patches]


class Merger(Piece):
    """Joins each run of `group` patches into one of the decoder's tokens."""

    def __init__(
        self, tower: BlockShape, group: int, outputs: int, deep: bool, norm_last: bool = False
    ) -> None:
        super().__init__()
        self.width, self.group, self.norm_last = tower.width, group, norm_last
        joined = tower.width * group
        self.norm = norm(joined if norm_last else tower.width, tower.eps, tower.layer_norm)
        self.hidden = nn.Linear(joined, joined) if deep else None
        self.projection = nn.Linear(joined, outputs)
        self.readers = {"norm": ("hidden" if deep else "projection",)}
        self.writers = ("projection",)

    def forward(self, x: Tensor) -> tuple[Tensor]:
        joined = (1, *token_grid(x.shape[1] * x.shape[2] // self.group), -1)
        x = self.norm(x.reshape(joined)) if self.norm_last else self.norm(x).reshape(joined)
        return (self.projection(F.gelu(self.hidden(x)) if self.hidden else x),)

    def examples(self, tokens: int, past: int) -> list[Tensor]:
        return [rows(tokens, self.width)]


class Head(Piece):
    def __init__(self, width: int, eps: float, vocabulary: int) -> None:
        super().__init__()
        self.width, self.starts = width, range(0, vocabulary, _HEAD_SLICE)
        self.norm = nn.RMSNorm(width, eps)
        self.slices = nn.ModuleList(
            nn.Linear(width, min(_HEAD_SLICE, vocabulary - start), bias=False)
            for start in self.starts
        )
        self.readers = {"norm": [f"slices/{n}" for n in range(len(self.slices))]}

    def forward(self, x: Tensor) -> tuple[Tensor]:
        normed = self.norm(x)
        return (torch.cat([layer(normed) for layer in self.slices], -1),)

    def examples(self, tokens: int, past: int) -> list[Tensor]:
        return [rows(tokens, self.width)]
