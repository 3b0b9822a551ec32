"""Check what a caller passes as a Hugging Face processor's outputs. Nothing is ignored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from qnn_export.errors import ExportError

_BY_TOKEN = ("attention_mask", "token_type_ids", "mm_token_type_ids")
_BY_PICTURE = ("pixel_values", "pixel_attention_mask", "image_grid_thw")
_INFORMATIVE = ("rows", "cols")  # SmolVLM's tiling, which its model does not read either
_PICTURE, _VIDEO = 1, 2  # in mm_token_type_ids
_NO_VIDEO = "Video is not implemented. Pass its frames as pictures."


def checked_inputs(
    inputs: Mapping[str, Any], vocabulary: int, seeing: bool
) -> dict[str, torch.Tensor]:
    """As tensors, with `input_ids` as int64 [tokens] and `pixel_values` in float32."""
    given = {key for key, value in inputs.items() if value is not None} - set(_INFORMATIVE)
    if unknown := given - {"input_ids", *_BY_TOKEN, *_BY_PICTURE}:
        if any("video" in key or key == "second_per_grid_ts" for key in unknown):
            raise ExportError(_NO_VIDEO)
        raise ExportError(f"{min(unknown)} is not implemented as an input. Leave it out.")
    tensors = {key: _tensor(key, inputs[key]) for key in given}
    ids = tensors["input_ids"] = _ids(tensors.get("input_ids", torch.empty(0)), vocabulary)
    for key in given.intersection(_BY_TOKEN):
        if tensors[key].numel() != len(ids):
            raise ExportError(f"{key} must have one value for each of the {len(ids)} input_ids.")
    if "attention_mask" in given and not tensors["attention_mask"].all():
        raise ExportError("attention_mask hides some tokens. Tokenize without padding.")
    kinds = tensors.get("mm_token_type_ids", torch.empty(0))
    if (kinds == _VIDEO).any():
        raise ExportError(_NO_VIDEO)
    if given.intersection(_BY_PICTURE) or (kinds == _PICTURE).any():
        if not seeing:
            raise ExportError("This is a text model, and takes no pictures.")
        tensors["pixel_values"] = _pixels(tensors.get("pixel_values"))
    return tensors


def _tensor(key: str, value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    try:
        return torch.from_numpy(np.array(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ExportError(
            f'{key} is not an array of numbers. Call the processor with return_tensors="pt".'
        ) from error


def _ids(ids: torch.Tensor, vocabulary: int) -> torch.Tensor:
    ids = torch.atleast_2d(ids)
    if not ids.numel():
        raise ExportError("The prompt is empty.")
    if ids.ndim != 2 or len(ids) != 1 or "int" not in str(ids.dtype):
        raise ExportError(
            f"input_ids must be one row of integers, but is {ids.dtype} {list(ids.shape)}."
        )
    ids = ids[0].long()
    if ids.min() < 0 or ids.max() >= vocabulary:
        raise ExportError(
            f"input_ids has a token outside the model's vocabulary of {vocabulary}. Use this"
            " model's own tokenizer."
        )
    return ids


def _pixels(pixels: torch.Tensor | None) -> torch.Tensor:
    if pixels is None or not pixels.numel():
        raise ExportError(
            "The inputs describe a picture, but have no pixel_values. Pass all the processor's"
            " outputs."
        )
    if not (pixels.is_floating_point() and pixels.float().isfinite().all()):
        raise ExportError("pixel_values must be finite floats, as the processor gives them.")
    return pixels.float()
