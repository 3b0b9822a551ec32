"""From text and pictures to token ids, positions and patches, by way of transformers' processor."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL.Image import Image, new

from qnn_export.errors import ExportError
from qnn_export.inputs.pictures import open_picture
from qnn_export.models.family import Family
from qnn_export.models.tower import Tile, Tower
from qnn_export.progress import note
from qnn_export.runtime.processed import checked_inputs

PictureSource = str | Path | Image
_PLACEHOLDERS = ("image_token", "video_token")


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
        # Looked up only now: importing AutoProcessor takes seconds, which a text model can spare.
        loader = transformers.AutoProcessor if family.tower else transformers.AutoTokenizer
        try:
            self.processor = loader.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # transformers and tokenizers raise many kinds
            cause = " ".join(str(error).split())[:200]
            raise ExportError(
                f"Cannot load the tokenizer or processor in {folder}: {cause}"
            ) from error
        if family.tower and not hasattr(self.processor, "image_processor"):
            raise ExportError(f"{folder} has no image processor. Copy the base model's files.")
        self.tokenizer = self.processor.tokenizer if family.tower else self.processor
        added = self.tokenizer.added_tokens_decoder.values()
        if len(self.tokenizer) <= len(added):
            raise ExportError(f"{folder} has no tokenizer. Copy the base model's tokenizer files.")
        controls = {token.content for token in added if token.special}
        if family.tower:
            self._check_processor(folder, family.tower)
            # The processor expands these wherever it finds them, special or not.
            controls |= {str(getattr(self.processor, name, "")) for name in _PLACEHOLDERS}
            # Many fine-tunes keep the template only in the tokenizer's files.
            self.processor.chat_template = (
                self.processor.chat_template or self.tokenizer.chat_template
            )
        # A lookahead, so that one control token inside another is found too.
        choices = "|".join(re.escape(each) for each in controls if len(each) > 1) or "(?!)"
        self._control = re.compile(f"(?={choices}).", re.DOTALL)

    def _check_processor(self, folder: Path, tower: Tower) -> None:
        pairs = [
            (name, getattr(self.processor.image_processor, name, None), wanted)
            for name, wanted in tower.processor_settings().items()
        ]
        pairs.append(("image_token_id", self.processor.image_token_id, tower.config.image_token_id))
        for name, found, wanted in pairs:
            if found != wanted:
                raise ExportError(
                    f"The processor in {folder} has {name} {found}, but config.json has {wanted}."
                    " Copy the base model's processor and tokenizer files."
                )

    def rehearse(self) -> None:
        """Make one prompt, so that a template or processor that cannot is refused early."""
        tower = self.family.tower
        pictures = [self.fit(new("RGB", (64, 64)), tower.buckets[0], quiet=True)] if tower else []
        self.prompt(self.chat([Turn("user", "Hello", pictures)]))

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

    def chat(self, turns: Sequence[Turn], **variables: str) -> dict[str, Any]:
        """The processor's outputs. A last turn from the user is followed by the cue to answer.

        `variables` are for the chat template.
        """
        pictures = [picture for turn in turns for picture in turn.pictures]
        if self.processor.chat_template:
            messages = [{"role": turn.role, "content": self._content(turn)} for turn in turns]
            cue = turns[-1].role == "user"
            with _refusing("The model's chat template"):
                text = self.processor.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=cue, **variables
                )
        elif pictures:
            raise ExportError(
                "This model has no chat template, so a picture has no place in a prompt."
                " Copy the instruction-tuned model's chat template."
            )
        else:
            text = self.literal("".join(turn.text for turn in turns))
        options = {"add_special_tokens": not self.processor.chat_template, "return_tensors": "pt"}
        if not (pictures and self.family.tower):
            return dict(self.tokenizer(text, **options))
        options |= self.family.tower.processor_options()
        with _refusing("The model's processor"):
            return dict(self.processor(text=text, images=pictures, **options))

    def literal(self, text: str) -> str:
        """A zero-width space keeps what looks like a control token from acting as one."""
        if re.search("[\ud800-\udfff]", text):
            raise ExportError("The text is not valid UTF-8. Convert it to that encoding.")
        return self._control.sub("\\g<0>\u200b", text)

    def _content(self, turn: Turn) -> Any:
        if not self.family.tower:
            return self.literal(turn.text)
        words = {"type": "text", "text": self.literal(turn.text)}
        return [*({"type": "image"} for _ in turn.pictures), words]

    def prompt(self, inputs: Mapping[str, Any]) -> Prompt:
        """Takes what the processor returns."""
        tower = self.family.tower
        inputs = checked_inputs(inputs, self.family.text.vocab_size, seeing=tower is not None)
        ids = inputs["input_ids"]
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
                " Check the chat template, and pass the processor's outputs uncut."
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


@contextlib.contextmanager
def _refusing(who: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template is the checkpoint's own, and can raise anything
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise ExportError(
            f"{who} fails on this prompt: {cause}. Change the prompt, or copy the base model's"
            " processor and template files."
        ) from error
