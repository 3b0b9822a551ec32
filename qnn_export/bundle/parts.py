"""A quantized part on disk: one safetensors file, with the encodings in its header."""

import json
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from qnn_export.bundle.manifest import PartSummary
from qnn_export.quantizer.encodings import Encodings
from qnn_export.quantizer.simulation import Quantized
from qnn_export.quantizer.weights import QuantizedWeight

TABLES = "tables.safetensors"


def part_file(name: str) -> str:
    return f"{name}.safetensors"


def save_part(path: Path, quantized: Quantized, summary: PartSummary) -> None:
    tensors, shapes = {}, {}
    for key, value in quantized.constants.items():
        if not isinstance(value, QuantizedWeight):
            halved = summary.formats.get(key) == "fp16"
            tensors[key] = value.half() if halved else value
            continue
        shapes[key] = value.bits, list(value.levels.shape)
        tensors[f"{key}:levels"] = _pack(value.levels) if value.bits == 4 else value.levels
        tensors[f"{key}:scales"] = value.scales
        if value.multipliers is not None:
            tensors[f"{key}:multipliers"] = value.multipliers
    header = {
        "encodings": quantized.encodings.to_json(),
        "weights": shapes,
        "summary": summary.model_dump(),
    }
    save_tensors(path, tensors, {"part": json.dumps(header, sort_keys=True)})


def save_tensors(
    path: Path, tensors: dict[str, torch.Tensor], header: dict[str, str] | None = None
) -> None:
    # safetensors refuses tensors that share memory.
    own = {
        key: value.cpu().clone(memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }
    save_file(own, path, header)


def load_header(path: Path) -> tuple[Encodings, PartSummary]:
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["part"])
    return Encodings.from_json(header["encodings"]), PartSummary(**header["summary"])


def load_part(path: Path) -> Quantized:
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["part"])
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    constants: dict[str, torch.Tensor | QuantizedWeight] = {}
    for key, (bits, shape) in header["weights"].items():
        levels = tensors.pop(f"{key}:levels")
        constants[key] = QuantizedWeight(
            bits,
            _unpack(levels, torch.Size(shape)) if bits == 4 else levels,
            tensors.pop(f"{key}:scales"),
            tensors.pop(f"{key}:multipliers", None),
        )
    constants |= {
        key: value.float() if value.is_floating_point() else value for key, value in tensors.items()
    }
    return Quantized(constants, Encodings.from_json(header["encodings"]))


def _pack(levels: torch.Tensor) -> torch.Tensor:
    """The first half of the levels in the low four bits, and the second half in the high."""
    low, high = torch.nn.functional.pad(levels.flatten(), (0, levels.numel() % 2)).chunk(2)
    return (low & 0x0F) | (high << 4)


def _unpack(packed: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return torch.cat([packed << 4 >> 4, packed >> 4])[: shape.numel()].view(shape)
