"""A model is a list of parts. Parts of one structure share one weightless module, a `Piece`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from qnn_export.passes.linear_to_conv import token_grid
from qnn_export.recipes import Place

Weights = dict[str, torch.Tensor]  # keyed by state-dict name, with `/` for each dot


class Piece(nn.Module):
    """Takes and returns tokens as [1, height, width, channels], the layout that the HTP favours."""

    # What folding a rotation into the weights must know: the layers that read each norm, and
    # the layers that write to the residual stream.
    readers: Mapping[str, Sequence[str]] = {}
    writers: Sequence[str] = ()

    def examples(self, tokens: int, past: int) -> list[torch.Tensor]:
        """Inputs for `tokens` new tokens, after a cache of `past` places."""
        raise NotImplementedError

    def adapt(self, weights: Weights) -> None:
        """Fold into a checkpoint's weights whatever constants `forward` leaves out."""


def rows(tokens: int, channels: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.zeros(1, *token_grid(tokens), channels, dtype=dtype)


def norm(width: int, eps: float, centred: bool) -> nn.Module:
    return nn.LayerNorm(width, eps) if centred else nn.RMSNorm(width, eps)


def scale_outputs(weights: Weights, layer: str, factor: torch.Tensor | float) -> None:
    """Multiply what a linear layer or a norm returns, by one factor or one for each channel."""
    for key in {f"{layer}/weight", f"{layer}/bias"} & weights.keys():
        weights[key] = (weights[key].t() * factor).t().contiguous()


@dataclass(frozen=True)
class Stored:
    """A checkpoint's tensor, or the rows of one from `start` on."""

    name: str
    shape: tuple[int, ...]
    start: int = 0
    count: int | None = None


@dataclass(frozen=True)
class Fused:
    """A layer that a checkpoint holds as part of a larger one with `total` outputs."""

    name: str
    start: int
    total: int


@dataclass
class Part:
    name: str
    piece: Piece
    # The checkpoint's name for each submodule, or for one tensor. None, or no entry, is zeros.
    sources: Mapping[str, str | Fused | None]
    inputs: list[str]  # parts are joined by named wires
    outputs: list[str]
    role: str | None = None  # None: attention or mlp, by submodule
    layer: int | None = None
    layers: int = 0

    def tensors(self) -> dict[str, Stored | torch.Size]:
        """Where each weight comes from, or its shape if it starts as zeros."""
        found: dict[str, Stored | torch.Size] = {}
        for name, value in self.piece.state_dict().items():
            layer, _, kind = name.rpartition(".")
            source, key = self.sources.get(name, self.sources.get(layer)), name.replace(".", "/")
            if isinstance(source, Fused):
                shape = (source.total, *value.shape[1:])
                found[key] = Stored(f"{source.name}.{kind}", shape, source.start, len(value))
            else:
                found[key] = Stored(f"{source}.{kind}", (*value.shape,)) if source else value.shape
        return found

    def place(self, scope: str) -> Place:
        """Where a recipe's rules find the submodule `scope`, such as `attention.query`."""
        branch, _, projection = scope.partition(".")
        role = self.role or (branch if branch == "attention" else "mlp")
        return Place(role, self.layer, self.layers, projection or None)

    def weight_places(self) -> dict[str, tuple[Place, torch.Size]]:
        return {
            f"{scope}.weight".replace(".", "/"): (self.place(scope), layer.weight.flatten(1).shape)
            for scope, layer in self.piece.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d)
        }
