"""The decoder that all families share. A text model needs nothing more."""

import functools
from collections.abc import Container
from dataclasses import replace
from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from qnn_export.errors import ExportError
from qnn_export.models.block import ACTIVATIONS, Block, BlockShape
from qnn_export.models.ends import Head
from qnn_export.models.features import STATIC_ROPE_TYPES, unknown_rope
from qnn_export.models.piece import Fused, Part, Stored
from qnn_export.models.tower import Tower, require_sizes

_EMBEDDING, _HEAD = "model.embed_tokens", "lm_head"
_SIZES = (
    *("vocab_size", "hidden_size", "intermediate_size"),
    *("num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
)
_NAMES = {
    "attention.norm": "input_layernorm",
    "attention.query": "self_attn.q_proj",
    "attention.key": "self_attn.k_proj",
    "attention.value": "self_attn.v_proj",
    "attention.output": "self_attn.o_proj",
    "mlp.norm": "post_attention_layernorm",
    "mlp.gate": "mlp.gate_proj",
    "mlp.up": "mlp.up_proj",
    "mlp.down": "mlp.down_proj",
}


class Family:
    """Llama, and the base of the others."""

    qkv_bias = False  # True where the configuration has no `attention_bias` to say so
    qk_norm = False
    tower_type: type[Tower] | None = None

    def __init__(self, config: Any) -> None:
        self.config, self.text = config, config.get_text_config()
        text = self.text
        if (kind := text.rope_parameters.get("rope_type")) not in STATIC_ROPE_TYPES:
            raise unknown_rope(kind)
        require_sizes(text, *_SIZES)
        biases = ["query", "key", "value"] * self.qkv_bias
        if not self.qkv_bias:
            biases += ["query", "key", "value", "output"] * getattr(text, "attention_bias", False)
            biases += ["gate", "up", "down"] * getattr(text, "mlp_bias", False)
        self.shape = BlockShape(
            width=text.hidden_size,
            heads=text.num_attention_heads,
            kv_heads=text.num_key_value_heads,
            head_dim=getattr(text, "head_dim", None)
            or text.hidden_size // text.num_attention_heads,
            ffn=text.intermediate_size,
            eps=text.rms_norm_eps,
            activation=text.hidden_act,
            biases=tuple(biases),
            qk_norm=self.qk_norm,
            cached=True,
        )
        self.tower = self.tower_type(config) if self.tower_type else None
        self._check()

    def _check(self) -> None:
        for shape in (self.shape, self.tower.shape) if self.tower else (self.shape,):
            if shape.activation not in ACTIVATIONS:
                raise ExportError(
                    f"The activation {shape.activation!r} is not implemented. Export a model with"
                    f" one of {', '.join(ACTIVATIONS)}."
                )
        if self.shape.heads % self.shape.kv_heads or self.shape.head_dim % 2:
            raise ExportError(
                "In config.json, num_key_value_heads must divide num_attention_heads, and a"
                " head's width must be even."
            )
        if not self.frequencies().isfinite().all():
            raise ExportError("The RoPE settings in config.json give NaN or infinity. Mend them.")

    def frequency_axes(self) -> torch.Tensor:
        """Which of a token's positions turns each rotary pair. Text models have only one."""
        return torch.zeros(self.shape.head_dim // 2, dtype=torch.int64)

    def mrope_sections(self, default: list[int], interleaved: bool) -> torch.Tensor:
        """How many rotary pairs turn with time, with the row and with the column."""
        rope, pairs = self.text.rope_parameters, self.shape.head_dim // 2
        if bool(rope.get("mrope_interleaved", interleaved)) != interleaved:
            raise ExportError(
                f"mrope_interleaved is {str(not interleaved).lower()}, which is not implemented"
                f" for {self.config.model_type}. Check the model_type in config.json."
            )
        sections = rope.get("mrope_section", default)
        whole = isinstance(sections, list) and all(isinstance(n, int) and n >= 0 for n in sections)
        if not whole or len(sections) != 3 or sum(sections) != pairs:
            raise ExportError(f"mrope_section {sections} must be 3 counts that add up to {pairs}.")
        return torch.tensor(sections)

    def frequencies(self) -> torch.Tensor:
        """[position axes, pairs]: a token's positions times this matrix are its angles."""
        rope, dim = self.text.rope_parameters, self.shape.head_dim
        if rope["rope_type"] == "default":
            speeds = 1 / rope["rope_theta"] ** (torch.arange(0, dim, 2) / dim)
        else:
            speeds, _ = ROPE_INIT_FUNCTIONS[rope["rope_type"]](self.text)
        axes = self.tower.position_axes if self.tower else 1
        return torch.nn.functional.one_hot(self.frequency_axes(), axes).T * speeds

    def embedding(self, stored: Container[str]) -> Stored:
        name = f"{self._tied(_EMBEDDING, _HEAD, stored)}.weight"
        return Stored(name, (self.text.vocab_size, self.shape.width))

    def head(self, stored: Container[str]) -> Part:
        vocabulary, name = self.text.vocab_size, self._tied(_HEAD, _EMBEDDING, stored)
        with torch.device("meta"):
            piece = Head(self.shape.width, self.shape.eps, vocabulary)
        slices = {f"slices.{n}": Fused(name, at, vocabulary) for n, at in enumerate(piece.starts)}
        return Part("head", piece, {"norm": "model.norm", **slices}, ["hidden"], ["logits"], "head")

    def _tied(self, name: str, other: str, stored: Container[str]) -> str:
        tied = any(getattr(each, "tie_word_embeddings", False) for each in (self.config, self.text))
        return (
            other
            if tied and f"{name}.weight" not in stored and f"{other}.weight" in stored
            else name
        )

    def layers(self) -> list[Part]:
        count = self.text.num_hidden_layers
        injections = self.tower.outputs[1:] if self.tower else []
        names = dict(_NAMES)
        if self.qk_norm:
            names |= {
                f"attention.query_norms.{n}": "self_attn.q_norm" for n in range(self.shape.heads)
            }
            names |= {
                f"attention.key_norms.{n}": "self_attn.k_norm" for n in range(self.shape.kv_heads)
            }
        wires = ["x", *(f"x.{n}" for n in range(1, count)), "hidden"]
        block, parts = functools.cache(Block), []
        for n in range(count):
            injected = injections[n : n + 1]
            with torch.device("meta"):
                piece = block(replace(self.shape, injected=bool(injected)))
            sources = {ours: f"model.layers.{n}.{theirs}" for ours, theirs in names.items()}
            inputs = [wires[n], "mask", "cos", "sin", f"keys.{n}", f"values.{n}", *injected]
            outputs = [wires[n + 1], f"new_keys.{n}", f"new_values.{n}"]
            parts.append(Part(f"decoder.{n}", piece, sources, inputs, outputs, None, n, count))
        return parts


class Qwen2(Family):
    qkv_bias = True


class Qwen3(Family):
    qk_norm = True
