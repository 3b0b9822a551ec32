"""Find a model's files, in a folder or on the hub."""

import errno
import glob
import re
from dataclasses import dataclass
from pathlib import Path

from qnn_export.errors import ExportError
from qnn_export.inputs.text import read_json

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model"]
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


@dataclass(frozen=True)
class Source:
    name: str  # a hub name, or an absolute path
    revision: str | None
    folder: Path

    def with_weights(self) -> Path:
        """The folder, once the weights are in it too."""
        if not self.revision:
            return self.folder
        shards = weight_files(self.folder) if (self.folder / INDEX).is_file() else []
        return _download(self.name, self.revision, [WEIGHTS, *map(glob.escape, shards)])


def weight_files(folder: Path) -> list[str]:
    """The shards that the folder's index names."""
    places = read_json(folder / INDEX).get("weight_map")
    if not places or not isinstance(places, dict):
        raise ExportError(f"{folder / INDEX} has no weight_map. Download or save the model again.")
    for name in places.values():
        if not (
            isinstance(name, str) and Path(name).name == name and name.endswith(".safetensors")
        ):
            raise ExportError(
                f"{folder / INDEX} names {name!r}, which is not a safetensors file in its own"
                " folder. Download or save the model again."
            )
    return sorted(set(places.values()))


def find_source(model: str, revision: str | None = None) -> Source:
    """Only the small files are fetched, so that a model is refused before its weights are."""
    path = Path(model).expanduser()
    if path.is_dir():
        return Source(str(path.resolve()), None, path)
    if path.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
        raise ExportError(f"{model} is neither a folder nor a hub name such as owner/model.")
    folder = _download(model, revision, _SETTINGS)
    return Source(model, folder.name, folder)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download  # slow to import, and a folder does not need it

    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
            )
        )
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        if getattr(error, "errno", None) in _DISK_FAULTS:
            raise ExportError(
                f"Cannot store {name}: {error}. Make room, or set HF_HOME to another folder."
            ) from error
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"it answered {status}" if status else type(error).__name__
        raise ExportError(
            f"{name} is not a folder, and the Hugging Face hub did not give it ({cause}). Check"
            " the name, the network and `hf auth login`, or give a folder."
        ) from error
