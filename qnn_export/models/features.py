"""Refuse, by name, what a config.json asks for and we do not implement. Imports nothing heavy."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from qnn_export.errors import ExportError
from qnn_export.inputs.text import read_json

STATIC_ROPE_TYPES = ("default", "linear", "llama3")
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


def stated_type(folder: Path, known: Collection[str]) -> str:
    """The folder's `model_type`, if it is known and uses only features that we have."""
    if (folder / "adapter_config.json").exists():
        raise ExportError(f"{folder} holds an unmerged adapter. Use merge_and_unload() first.")
    if not (folder / "config.json").exists():
        raise ExportError(f"{folder} has no config.json. Give a model in transformers' format.")
    stated = read_json(folder / "config.json")
    # Older files are flat, newer ones nest the decoder's settings, and some have both.
    sections = stated, _section(stated, "text_config")
    for section in sections:
        _refuse_weights(section)
    if (kind := str(stated.get("model_type"))) not in known:
        raise ExportError(f"Unknown model type {kind!r}. Known types: {', '.join(known)}.")
    for section in sections:
        _refuse_attention(section, kind)
        _refuse_rope(section)
    return kind


def _section(stated: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(section := stated.get(key) or {}, dict):
        raise ExportError(f"In config.json, {key} is {section!r}. Make it a JSON object.")
    return section


def _refuse_weights(stated: dict[str, Any]) -> None:
    if stated.get("quantization_config") or stated.get("quantization"):  # the second is MLX's
        raise ExportError("These weights are already quantized. Export the float checkpoint.")
    if any(stated.get(key) for key in _EXPERTS):
        raise ExportError(
            "This model has a mixture of experts, which is not implemented. Export a dense one."
        )


def _refuse_attention(stated: dict[str, Any], model_type: str) -> None:
    if stated.get("is_causal") is False or stated.get("use_bidirectional_attention"):
        raise ExportError("Bidirectional attention is not implemented. Export a causal model.")
    listed = stated.get("layer_types")
    kinds = set(map(str, listed)) if isinstance(listed, list) else set()
    if "sliding_attention" in kinds or (not kinds and _slides(stated, model_type)):
        raise ExportError(
            "This model has an active sliding window, which is not implemented. If the window is"
            " no shorter than your --context, turn it off in config.json."
        )
    if other := kinds - {"full_attention"}:
        raise ExportError(
            f"The layer type {min(other)!r} is not implemented. Export a model with full attention."
        )


def _slides(stated: dict[str, Any], model_type: str) -> bool:
    # Qwen's files name a window even where a switch turns it off. Others have no switch.
    if not model_type.startswith("qwen"):
        return bool(stated.get("sliding_window"))
    first, layers = stated.get("max_window_layers"), stated.get("num_hidden_layers")
    if isinstance(first, int) and isinstance(layers, int) and first >= layers:
        return False
    return bool(stated.get("use_sliding_window") and stated.get("sliding_window", True))


def _refuse_rope(stated: dict[str, Any]) -> None:
    ropes = [_section(stated, key) for key in ("rope_scaling", "rope_parameters")]
    for kind in (rope.get(key) for rope in ropes for key in ("rope_type", "type")):
        if kind not in (None, "mrope", *STATIC_ROPE_TYPES):
            raise unknown_rope(kind)
    if any(each.get("partial_rotary_factor") not in (None, 1) for each in (stated, *ropes)):
        raise ExportError(
            "RoPE with a partial_rotary_factor is not implemented. Export a model that rotates"
            " whole heads."
        )


def unknown_rope(kind: object) -> ExportError:
    return ExportError(
        f"The RoPE type {kind!r} is not implemented. Export a model with one of"
        f" {', '.join(STATIC_ROPE_TYPES)}."
    )
