"""Turn calibration samples into windows of tokens, with some held out for the final score."""

import hashlib
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle

import torch

from qnn_export.errors import ExportError
from qnn_export.inputs.calibration import Sample, read_calibration
from qnn_export.models.tower import Tile
from qnn_export.runtime.prompts import Prompt, Prompter, Turn

WINDOW, WINDOWS, HELD_OUT_WINDOWS = 512, 16, 2
_PICTURE_SAMPLES = 5
_PICTURE_SHARES = (1, 0.5, 1, 0.25)  # of the largest size, in turn
_PASSAGE = re.compile(r".{1,2400}(?:\s|\Z)|.{1,2400}", re.DOTALL)  # about one window


@dataclass
class Window:
    """Several prompts end to end, none of which sees another."""

    ids: torch.Tensor
    positions: torch.Tensor
    owners: torch.Tensor  # which prompt each token belongs to
    picture_rows: torch.Tensor  # each token's row among all tiles' tokens, or -1
    held_out: bool

    def mask(self) -> torch.Tensor:
        return (self.owners[:, None] == self.owners).tril()

    def following(self) -> torch.Tensor:
        continues = (self.owners == self.owners.roll(-1)) & (self.picture_rows.roll(-1) < 0)
        continues[-1] = False
        return torch.where(continues, self.ids.roll(-1), -1)


@dataclass
class Corpus:
    windows: list[Window] = field(default_factory=list)
    tiles: list[tuple[Tile, bool]] = field(default_factory=list)  # and whether each is held out

    def digest(self) -> str:
        tensors = [t for w in self.windows for t in (w.ids, w.positions, w.owners, w.picture_rows)]
        tensors += [tensor for tile, _ in self.tiles for tensor in tile.inputs.values()]
        digest = hashlib.sha256(repr([w.held_out for w in self.windows]).encode())
        for tensor in tensors:
            digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()


def build_corpus(samples: Sequence[Sample], prompter: Prompter, context: int) -> Corpus:
    """A user's samples come first. Where they run out, the built-in ones make up the rest."""
    tower, chooser = prompter.family.tower, random.Random(0)
    own, built_in = _shuffled(samples), _shuffled(read_calibration(None))
    if not tower and samples != read_calibration(None) and any(each.images for each in own):
        raise ExportError(
            "The calibration file has pictures, but this is a text model. Remove them."
        )
    seen = set(own)
    everything = [*own, *(each for each in built_in if each not in seen)]
    pictured = [each for each in everything if each.images] if tower else []
    plain = [each for each in everything if not each.images]
    # Every eighth is held out, so that the score reflects the user's own samples.
    held_out = [*pictured[1:2], *plain[3::8]]
    fitted = [*pictured[:1], *pictured[2 : _PICTURE_SAMPLES + 1]]
    fitted += [each for n, each in enumerate(plain) if n % 8 != 3]

    corpus, length = Corpus(), min(WINDOW, context)
    shares = cycle(_PICTURE_SHARES)
    for chosen, count in ((fitted, WINDOWS), (held_out, HELD_OUT_WINDOWS)):
        prompts = (_prompt(sample, prompter, shares) for sample in chosen)
        _pack(
            corpus, prompts, count * WINDOW // length, length, context, chooser, chosen is held_out
        )
    return corpus


def _shuffled(samples: Sequence[Sample]) -> list[Sample]:
    pieces = []
    for sample in samples:
        if sample.answer is None and not sample.images:
            pieces += [Sample(text) for text in _PASSAGE.findall(sample.text) if text.strip()]
        else:
            pieces.append(sample)
    unique = list(dict.fromkeys(pieces))  # or a held-out sample might also be calibrated on
    random.Random(0).shuffle(unique)
    return unique


def _prompt(sample: Sample, prompter: Prompter, shares: Iterator[float]) -> Prompt:
    if sample.answer is None and not sample.images:
        return prompter.prompt(prompter.tokenizer(prompter.literal(sample.text)))
    largest = prompter.family.tower.calibration_patches if prompter.family.tower else 0
    pictures = [
        prompter.fit(each, int(largest * next(shares)), quiet=True) for each in sample.images[:2]
    ]
    turns = [Turn("user", sample.text, pictures)]
    turns += [Turn("assistant", sample.answer)] if sample.answer else []
    # Llama 3's template would put in today's date, and yesterday's work would not resume.
    dated = {} if prompter.family.tower else {"date_string": "26 Jul 2024"}
    return prompter.prompt(prompter.chat(turns, **dated))


def _pack(
    corpus: Corpus,
    prompts: Iterator[Prompt],
    count: int,
    length: int,
    context: int,
    chooser: random.Random,
    held_out: bool,
) -> None:
    columns: list[tuple[torch.Tensor, ...]] = []
    total = 0
    for owner, prompt in enumerate(prompts):
        rows = torch.full_like(prompt.ids, -1)
        for first, tile in prompt.tiles:
            before = sum(len(each.offsets) for each, _ in corpus.tiles)
            rows[first : first + len(tile.offsets)] = torch.arange(len(tile.offsets)) + before
            corpus.tiles.append((tile, held_out))
        # Attention sees only distances, but the cached keys' ranges must hold at every position.
        slack = max(context - 1 - int(prompt.positions.max()), 0)
        start = (0, slack, chooser.randint(0, slack))[owner % 3]
        positions = (prompt.positions + start) % context
        columns.append((prompt.ids, positions, torch.full_like(prompt.ids, owner), rows))
        if (total := total + len(prompt.ids)) >= count * length:
            break
    joined = [torch.cat(column) for column in zip(*columns, strict=True)]
    for start in range(0, min(total // length, count) * length, length):
        ids, positions, owners, rows = (each[start : start + length] for each in joined)
        corpus.windows.append(Window(ids, positions, owners, rows, held_out))
