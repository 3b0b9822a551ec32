"""Find a model's files, in a folder or on the hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from qnn_export.errors import ExportError

_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model"]
_WEIGHTS = ["model*.safetensors"]


@dataclass(frozen=True)
class Source:
    name: str  # a hub name, or an absolute path
    revision: str | None
    folder: Path

    def with_weights(self) -> Path:
        """The folder, once the weights are in it too."""
        return _download(self.name, self.revision, _WEIGHTS) if self.revision else self.folder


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
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
            )
        )
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"it answered {status}" if status else type(error).__name__
        raise ExportError(
            f"{name} is not a folder, and the Hugging Face hub did not give it ({cause}). Check"
            " the name, the network and `hf auth login`, or give a folder."
        ) from error
