"""Turn the residual stream to a basis in which no channel stands out. It costs nothing to run.

A norm without a gain commutes with a rotation. So gains go into the layers that read each norm,
and the rotation into the layers that read and write the stream.
"""

import functools
import math

import torch

from qnn_export.graph.execute import linear
from qnn_export.models.block import Block
from qnn_export.models.piece import Piece, Weights


@functools.cache
def rotation(width: int, device: torch.device) -> torch.Tensor:
    """An orthogonal matrix with nearly even entries. It keeps the mean, as LayerNorm needs."""
    generator = torch.Generator().manual_seed(width)
    signs = torch.randint(2, (2, width), generator=generator) * 2.0 - 1
    steps = torch.arange(width)
    angles = (steps[:, None] * steps % width).double() * (2 * math.pi / width)
    hartley = (angles.cos() + angles.sin()) * signs[0] * signs[1, :, None] / math.sqrt(width)
    # A reflection takes the image of (1, ..., 1) back to where it was.
    mirror = torch.nn.functional.normalize(hartley.sum(1) - 1, dim=0, eps=1e-6)
    return (hartley - 2 * torch.outer(mirror, mirror @ hartley)).float().to(device)


def rotate_rows(rows: torch.Tensor, width: int | None = None) -> torch.Tensor:
    """Rotate each run of `width` values along the last axis, or the whole axis."""
    width = width or rows.shape[-1]
    return linear(rows.reshape(-1, width), rotation(width, rows.device)).view(rows.shape)


def fold_rotation(piece: Piece, weights: Weights, width: int) -> None:
    """`width` is that of the stream which the piece reads."""
    for norm, layers in piece.readers.items():
        gain, shift = weights[f"{norm}/weight"], weights.get(f"{norm}/bias")
        for layer in layers:
            weight = weights[f"{layer}/weight"]
            tokens = weight.shape[1] // len(gain)  # a merger reads several at once
            if shift is not None:
                weights[f"{layer}/bias"] = weights[f"{layer}/bias"] + weight @ shift.repeat(tokens)
            weights[f"{layer}/weight"] = rotate_rows(weight * gain.repeat(tokens), width)
        weights[f"{norm}/weight"] = torch.ones_like(gain)
        if shift is not None:
            weights[f"{norm}/bias"] = torch.zeros_like(shift)
    for layer in piece.writers:
        _rotate_outputs(weights, layer)
    if isinstance(piece, Block):  # each head's values, which evens out an 8-bit cache too
        dim, output = piece.shape.head_dim, "attention/output/weight"
        _rotate_outputs(weights, "attention/value", dim)
        weights[output] = rotate_rows(weights[output], dim)


def _rotate_outputs(weights: Weights, layer: str, width: int | None = None) -> None:
    for key in {f"{layer}/weight", f"{layer}/bias"} & weights.keys():
        weights[key] = rotate_rows(weights[key].t().contiguous(), width).t().contiguous()
