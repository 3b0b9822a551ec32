"""Perplexity, KL and top-1 agreement on a text, beside the float model."""

from pathlib import Path

import torch

from qnn_export.bundle.manifest import Accuracy
from qnn_export.errors import ExportError
from qnn_export.evaluation.reference import Reference
from qnn_export.graph.execute import linear
from qnn_export.inputs.text import read_text
from qnn_export.progress import progress_bar
from qnn_export.quantizer.metrics import Scores
from qnn_export.runtime.model import Model
from qnn_export.runtime.prompts import Prompter

_CHARACTERS_A_TOKEN = 6  # a first guess at how much of a long file to tokenize
_ROWS_AT_ONCE = 256


class TextResult(Accuracy):
    target: str
    windows: int
    context: int
    whole_file: bool

    def as_text(self) -> str:
        extent = "the whole file" if self.whole_file else "the start of the file; see --windows"
        return "\n".join(
            [
                f"Target           {self.target}",
                f"Tokens           {self.tokens:,} in {self.windows} window(s) ({extent})",
                f"Perplexity       {self.perplexity:.3f} (float {self.float_perplexity:.3f})",
                f"KL from float    {self.kl:.4f}",
                f"Top-1 agreement  {self.top1:.1%}",
            ]
        )


def evaluate_text(model: Model, path: Path, count: int, source: str | None = None) -> TextResult:
    """Scores the first `count` windows of the context's length, each from an empty cache."""
    context = model.manifest.context
    windows = split_windows(read_text(path), model.prompter, context, count + 1)
    if not windows:
        raise ExportError(f"{path} has under two tokens, so nothing to predict. Give more text.")
    whole_file, windows = len(windows) <= count, windows[:count]
    # Hidden states and the head are far smaller than either the float model or its logits.
    with Reference(model.bundle, source).loaded() as exact:
        head, hidden = exact.head(), []
        with progress_bar("Float model", len(windows)) as bar:
            for ids in windows:
                hidden.append(exact.hidden(ids))
                bar.update()
    scores = Scores()
    with progress_bar(model.target.capitalize(), len(windows)) as bar:
        for ids, states in zip(windows, hidden, strict=True):
            following = torch.cat([ids[1:], torch.tensor([-1])])
            columns = model.logits(input_ids=ids)[0], states, following
            pieces = (column.split(_ROWS_AT_ONCE) for column in columns)
            for actual, rows, successors in zip(*pieces, strict=True):
                scores.add(actual, linear(rows, head), successors)
            bar.update()
    return TextResult(
        **scores.accuracy().model_dump(),
        target=model.target,
        windows=len(windows),
        context=context,
        whole_file=whole_file,
    )


def split_windows(text: str, prompter: Prompter, context: int, most: int) -> list[torch.Tensor]:
    """Each starts with the begin-of-text token, if the tokenizer adds one."""
    tokenizer = prompter.tokenizer
    opening = [token for token in tokenizer("")["input_ids"] if token == tokenizer.bos_token_id]
    step, size = context - len(opening), (most + 1) * context * _CHARACTERS_A_TOKEN
    while True:
        ids = tokenizer(prompter.literal(text[:size]), add_special_tokens=False)["input_ids"]
        if size >= len(text) or len(ids) > (most + 1) * step:  # the cut may have split a word
            break
        size *= 2
    windows = (opening + ids[start : start + step] for start in range(0, len(ids), step))
    return [torch.tensor(window) for window in windows if len(window) > 1][:most]
