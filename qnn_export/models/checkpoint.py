"""Read a Hugging Face checkpoint one tensor at a time. Its code is never run."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from qnn_export.errors import ExportError
from qnn_export.models.piece import Part, Stored, Weights
from qnn_export.models.source import INDEX, WEIGHTS, weight_files

# transformers 5 nests these deeper than the hub's older checkpoints do.
_RENAMED = (
    (r"^(model\.(language|text)_model|language_model\.model)\.", "model."),
    (r"^(model\.|language_model\.)(?=visual\.|lm_head\.|vision_model\.|connector\.)", ""),
    (r"^(?=embed_tokens\.|layers\.|norm\.)", "model."),  # a decoder saved without its head
)
_DERIVED = re.compile(r"\.(inv_freq|position_ids)$")
_FLOAT_TYPES = ("F64", "F32", "F16", "BF16")
_ROWS_AT_ONCE = 8192
_SAVE_AGAIN = "Download or save the model again."


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._where: dict[str, tuple[Path, str]] = {}
        self._headers: dict[str, tuple[tuple[int, ...], str]] = {}
        for path in self._files():
            try:
                with safe_open(path, "pt") as file:
                    for key in file.keys():  # noqa: SIM118
                        name, header = _usual_name(key), file.get_slice(key)
                        if name in self._where:
                            raise ExportError(
                                f"The checkpoint holds {name} twice, the second time as {key} in"
                                f" {path.name}. {_SAVE_AGAIN}"
                            )
                        self._where[name] = path, key
                        self._headers[name] = tuple(header.get_shape()), header.get_dtype()
            except (SafetensorError, OSError) as error:
                raise ExportError(f"Cannot read {path} ({error}). Download it again.") from error

    def _files(self) -> list[Path]:
        single, index = self.folder / WEIGHTS, self.folder / INDEX
        if single.is_file():
            return [single]
        if not index.is_file():
            raise ExportError(
                f"{self.folder} has no model.safetensors. Pickled .bin weights can run code and are"
                " not read: save the model again with save_pretrained."
            )
        return [self.folder / name for name in weight_files(self.folder)]

    def __contains__(self, name: object) -> bool:
        return name in self._where

    def check(self, expected: Collection[Stored]) -> None:
        """Refuse a tensor that is missing, misshapen, or there but unused."""
        for stored in expected:
            if stored.name not in self:
                raise ExportError(
                    f"The checkpoint in {self.folder} lacks the tensor {stored.name}. {_SAVE_AGAIN}"
                )
            shape, dtype = self._headers[stored.name]
            if dtype not in _FLOAT_TYPES:
                raise ExportError(
                    f"{stored.name} is already quantized ({dtype}). Export the float checkpoint."
                )
            if shape != stored.shape:
                raise ExportError(
                    f"{stored.name} has shape {list(shape)}, but config.json implies"
                    f" {list(stored.shape)}. Use the config.json that was saved with these weights."
                )
        unused = self._where.keys() - {stored.name for stored in expected}
        if unused := {name for name in unused if not _DERIVED.search(name)}:
            raise ExportError(
                f"The checkpoint has the tensor {min(unused)}, for which config.json has no place."
                " Use the config.json that was saved with these weights, or remove the tensor."
            )

    def digest(self) -> str:
        """A hash of every weight. Reading them all also finds any that is not finite."""
        digest = hashlib.sha256()
        for name, (shape, dtype) in sorted(self._headers.items()):
            if _DERIVED.search(name):
                continue
            digest.update(f"{name} {shape} {dtype}".encode())
            for start in range(0, shape[0], _ROWS_AT_ONCE):
                values = self._rows(Stored(name, shape, start, _ROWS_AT_ONCE))
                if not torch.stack(values.aminmax()).isfinite().all():
                    raise ExportError(f"The tensor {name} holds NaN or infinity. {_SAVE_AGAIN}")
                digest.update(values.contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def read(self, stored: Stored) -> torch.Tensor:
        return self._rows(stored).to(torch.float32, copy=True)

    def weights(self, part: Part) -> Weights:
        """The part's weights in float32, with each convolution's as a matrix."""
        weights = {}
        for key, source in part.tensors().items():
            value = self.read(source) if isinstance(source, Stored) else torch.zeros(source)
            weights[key] = value.flatten(1) if value.ndim > 2 else value
        part.piece.adapt(weights)
        return weights

    def _rows(self, stored: Stored) -> torch.Tensor:
        path, key = self._where[stored.name]
        stop = min(stored.start + (stored.count or stored.shape[0]), stored.shape[0])
        with safe_open(path, "pt") as file:  # opened anew, so that mapped pages do not pile up
            return file.get_slice(key)[stored.start : stop]


def _usual_name(key: str) -> str:
    if "lora_" in key or ".base_layer." in key:
        raise ExportError(f"{key} belongs to an unmerged adapter. Use merge_and_unload() first.")
    for pattern, replacement in _RENAMED:
        key = re.sub(pattern, replacement, key)
    return key
