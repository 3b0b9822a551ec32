"""From text and pictures to token ids, positions and patches, by way of transformers' processor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from transformers import AutoProcessor, AutoTokenizer

from qnn_export.errors import ExportError
from qnn_export.inputs.pictures import open_picture
from qnn_export.models.family import Family
from qnn_export.models.tower import Tile
from qnn_export.progress import note

PictureSource = str | Path | Image
_UNDERSTOOD = {
    *("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids"),
    *("pixel_values", "pixel_attention_mask", "image_grid_thw", "rows", "cols"),
}


@dataclass(frozen=True)
class Turn:
    role: str
    text: str
    pictures: Sequence[Image] = ()  # from `Prompter.fit`


@dataclass
class Prompt:
    ids: torch.Tensor  # [tokens]
    positions: torch.Tensor  # [tokens, position axes]
    tiles: list[tuple[int, Tile]] = field(default_factory=list)  # each with its first token's index


class Prompter:
    def __init__(self, folder: Path, family: Family, table: torch.Tensor | None) -> None:
        """`table` is the tower's learned positions, if it has any."""
        self.family, self.table = family, table
        loader = AutoProcessor if family.tower else AutoTokenizer
        try:
            self.processor = loader.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # transformers and tokenizers raise many kinds
            cause = " ".join(str(error).split())[:200]
            raise ExportError(
                f"Cannot load the tokenizer or processor in {folder}: {cause}"
            ) from error
        self.tokenizer = self.processor.tokenizer if family.tower else self.processor
        added = self.tokenizer.added_tokens_decoder.values()
        if len(self.tokenizer) <= len(added):
            raise ExportError(f"{folder} has no tokenizer. Copy the base model's tokenizer files.")
        controls = [re.escape(token.content) for token in added if token.special]
        self._control = re.compile("|".join(controls) or "(?!)")

    def fit(self, source: PictureSource, patches: int, quiet: bool = False) -> Image:
        """The picture at a size that gives at most `patches` patches."""
        if not self.family.tower:
            raise ExportError("This is a text model, and takes no pictures.")
        picture = open_picture(source)
        fitted, shrunk = self.family.tower.fit(picture, self.processor, patches)
        if shrunk and not quiet:
            sizes = ("{}x{}".format(*each.size) for each in (picture, fitted))
            note("Scaled a picture down from {} to {}, to fit the largest bucket.".format(*sizes))
        return fitted

    def chat(self, turns: Sequence[Turn]) -> dict[str, Any]:
        """The processor's outputs. A last turn from the user is followed by the cue to answer."""
        pictures = [picture for turn in turns for picture in turn.pictures]
        if self.processor.chat_template:
            messages = [{"role": turn.role, "content": self._content(turn)} for turn in turns]
            text = self.processor.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=turns[-1].role == "user"
            )
        elif pictures:
            raise ExportError(
                "This model has no chat template, so a picture has no place in a prompt."
            )
        else:
            text = "".join(self.literal(turn.text) for turn in turns)
        options = {"add_special_tokens": not self.processor.chat_template, "return_tensors": "pt"}
        if not (pictures and self.family.tower):
            return dict(self.tokenizer(text, **options))
        options |= self.family.tower.processor_options()
        return dict(self.processor(text=text, images=pictures, **options))

    def literal(self, text: str) -> str:
        """A zero-width space keeps what looks like a control token from acting as one."""
        if re.search("[\ud800-\udfff]", text):
            raise ExportError("The text is not valid UTF-8.")
        return self._control.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)

    def _content(self, turn: Turn) -> Any:
        if not self.family.tower:
            return self.literal(turn.text)
        words = {"type": "text", "text": self.literal(turn.text)}
        return [*({"type": "image"} for _ in turn.pictures), words]

    def prompt(self, inputs: Mapping[str, Any]) -> Prompt:
        """Takes what the processor returns."""
        inputs = {key: value for key, value in inputs.items() if value is not None}
        if unknown := inputs.keys() - _UNDERSTOOD:
            video = any("video" in key for key in unknown)
            raise ExportError(
                f"{'Video' if video else min(unknown)} is not implemented as an input."
            )
        ids, tower = self._ids(inputs), self.family.tower
        if "pixel_values" in inputs and not tower:
            raise ExportError("This is a text model, and takes no pictures.")
        positions = torch.arange(len(ids))[:, None].repeat(1, tower.position_axes if tower else 1)
        prompt = Prompt(ids, positions)
        if not tower or "pixel_values" not in inputs:
            return prompt
        tiles = tower.tiles(inputs, self.table)
        slots = (ids == self.family.config.image_token_id).nonzero()[:, 0]
        counts = [len(tile.offsets) for tile in tiles]
        if len(slots) != sum(counts):
            raise ExportError(
                f"The prompt has {len(slots)} picture tokens, but its pictures give {sum(counts)}."
            )
        for tile, rows in zip(tiles, slots.split(counts), strict=True):
            first, end = int(rows[0]), int(rows[-1]) + 1
            if end - first != len(rows):
                raise ExportError("One picture's tokens must follow one another in the prompt.")
            # What follows resumes after the picture's largest position.
            positions[first:end] = positions[first] + tile.offsets
            positions[end:] -= len(rows) - int(tile.offsets.max()) - 1
            prompt.tiles.append((first, tile))
        return prompt

    def _ids(self, inputs: Mapping[str, Any]) -> torch.Tensor:
        ids = torch.atleast_2d(torch.as_tensor(inputs.get("input_ids", [])))
        if not ids.numel():
            raise ExportError("The prompt is empty.")
        if ids.ndim != 2 or len(ids) != 1 or ids.is_floating_point():
            raise ExportError(
                f"input_ids must be one row of integers, but is {ids.dtype} {list(ids.shape)}."
            )
        if not torch.as_tensor(inputs.get("attention_mask", 1)).all():
            raise ExportError("attention_mask hides some tokens. Tokenize without padding.")
        size = self.family.text.vocab_size
        if ids.min() < 0 or ids.max() >= size:
            raise ExportError(f"input_ids has a token outside the model's vocabulary of {size}.")
        return ids[0].long()
