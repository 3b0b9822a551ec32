"""Model families, found by `model_type`, as lists of static-shape parts."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from qnn_export.errors import ExportError
from qnn_export.models.features import stated_type

if TYPE_CHECKING:
    from qnn_export.models.family import Family

# Each as file.Class, so that a model can be refused before torch is imported.
FAMILIES = {
    "llama": "family.Family",
    "qwen2": "family.Qwen2",
    "qwen3": "family.Qwen3",
    "qwen2_vl": "qwen2_vl.Qwen2VL",
    "qwen2_5_vl": "qwen2_5_vl.Qwen25VL",
    "qwen3_vl": "qwen3_vl.Qwen3VL",
    "idefics3": "idefics3.Idefics3",
}


def load_family(folder: Path) -> Family:
    """The family that the folder's config.json describes, or a refusal that names the feature."""
    file, name = FAMILIES[stated_type(folder, FAMILIES)].split(".")
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # transformers' validators raise many kinds
        cause = " ".join(str(error).split())
        raise ExportError(f"transformers refuses {folder / 'config.json'}: {cause}") from error
    return getattr(import_module(f"{__name__}.{file}"), name)(config)
