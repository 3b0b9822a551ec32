"""Model families, found by `model_type`, as lists of static-shape parts."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig

from qnn_export.errors import ExportError
from qnn_export.inputs.text import read_json
from qnn_export.models.family import Family, Qwen2, Qwen3
from qnn_export.models.idefics3 import Idefics3
from qnn_export.models.qwen2_5_vl import Qwen25VL
from qnn_export.models.qwen2_vl import Qwen2VL
from qnn_export.models.qwen3_vl import Qwen3VL

FAMILIES: dict[str, type[Family]] = {
    "llama": Family,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen2_vl": Qwen2VL,
    "qwen2_5_vl": Qwen25VL,
    "qwen3_vl": Qwen3VL,
    "idefics3": Idefics3,
}
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


def load_family(folder: Path) -> Family:
    """The family that the folder's config.json describes, or a refusal that names the feature."""
    if (folder / "adapter_config.json").exists():
        raise ExportError(f"{folder} holds an unmerged adapter. Use merge_and_unload() first.")
    stated = read_json(folder / "config.json")
    for section in (stated, stated.get("text_config") or {}):
        _refuse_features(section)
    if (kind := str(stated.get("model_type"))) not in FAMILIES:
        raise ExportError(f"Unknown model type {kind!r}. Known types: {', '.join(FAMILIES)}.")
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # transformers' validators raise many kinds
        cause = " ".join(str(error).split())
        raise ExportError(f"transformers refuses {folder / 'config.json'}: {cause}") from error
    return FAMILIES[kind](config)


def _refuse_features(stated: dict[str, Any]) -> None:
    if stated.get("quantization_config"):
        raise ExportError("These weights are already quantized. Export the float checkpoint.")
    if any(stated.get(key) for key in _EXPERTS):
        raise ExportError("This model has a mixture of experts, which is not implemented.")
