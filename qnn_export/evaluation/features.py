"""A picture's features from the bundle's tower, in transformers' basis, and their distance."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import BaseModel

from qnn_export.errors import ExportError
from qnn_export.graph.execute import linear
from qnn_export.models.tower import Tile
from qnn_export.quantizer.rotation import rotation
from qnn_export.runtime.loop import Wires
from qnn_export.runtime.model import Model
from qnn_export.runtime.prompts import PictureSource, Turn
from qnn_export.runtime.request import prepare_picture


class Distance(BaseModel):
    cosine: float | None  # None if there is NaN or infinity
    relative_l2: float | None
    not_finite: int


def distance(actual: torch.Tensor, wanted: torch.Tensor) -> Distance:
    actual, wanted = actual.double().flatten(), wanted.double().flatten()
    cosine = float(torch.cosine_similarity(actual, wanted, dim=0, eps=1e-30))
    error = float((actual - wanted).norm() / wanted.norm().clamp(min=1e-30))
    return Distance(
        cosine=cosine if math.isfinite(cosine) else None,
        relative_l2=error if math.isfinite(error) else None,
        not_finite=int((~actual.isfinite()).sum()),
    )


@dataclass
class View:
    """One picture, as transformers' tower takes it and as the bundle's does."""

    inputs: dict[str, Any]
    tile: Tile


def view_of(model: Model, source: PictureSource, patches: int = 0, quiet: bool = False) -> View:
    """Scaled down to `patches`, or to the largest bucket."""
    largest = max(model.manifest.buckets, default=0)
    picture = model.prompter.fit(source, patches or largest, quiet)
    inputs = model.prompter.chat([Turn("user", "", [picture])])
    tiles = model.prompter.prompt(inputs).tiles
    if len(tiles) != 1:
        raise ExportError(f"The processor made {len(tiles)} tiles of one picture, not one.")
    return View(inputs, tiles[0][1])


def unrotated(model: Model, rows: torch.Tensor) -> torch.Tensor:
    """From the bundle's basis to the checkpoint's. The rotation is orthogonal."""
    if not model.manifest.recipe["rotate"]:
        return rows
    return linear(rows, rotation(rows.shape[-1], rows.device).T.contiguous())


@dataclass
class Features:
    rows: Wires  # [tokens, width], by the decoder input that they fill
    method: str
    seconds: float


def see(model: Model, tile: Tile, bucket: int = 0) -> Features:
    picture = prepare_picture(tile, model.manifest, bucket=bucket)
    rows = {wire: unrotated(model, values) for wire, values in model.engine.see(picture).items()}
    return Features(rows, picture.method, model.engine.timings.vision)
