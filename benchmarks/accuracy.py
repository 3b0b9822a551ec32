"""A bundle's KL from the float model, beside that of stock ExecuTorch's LPBQ rounding.

Usage: python benchmarks/accuracy.py BUNDLE KIND... [--text FILE] [--on TARGET] [--no-stock]

KIND is what is scored:
  text     the first four windows of FILE, each as long as the context
  after    four prompts of one picture and then FILE's text, up to the context; only the text
  answers  the float model's own descriptions of eight pictures

No picture is in the built-in calibration set. Stock's rounding is applied to the float model's
decoder weights and nothing else, which flatters it.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import qnn_export
from qnn_export.evaluation.reference import FloatModel, Reference
from qnn_export.evaluation.text import split_windows
from qnn_export.inputs.text import read_text
from qnn_export.quantizer.metrics import Scores
from qnn_export.runtime.model import Model

PICTURES = ("cat", "motorcycle_left", "horse", "clock_motion", "moon", "retina", "grass", "ihc")
WINDOWS, ANSWER_TOKENS, STOCK_BLOCK = 4, 96, 32


@dataclass
class Case:
    inputs: dict[str, Any]
    first: int  # the first position that is scored

    def logits_of(self, exact: FloatModel) -> torch.Tensor:
        return exact.module(**self.inputs, use_cache=False).logits[0, self.first :]


def cases(kind: str, model: Model, exact: FloatModel, text: Path) -> Iterator[Case]:
    context = model.manifest.context
    windows = []
    if kind != "answers":
        windows = split_windows(read_text(text), model.prompter, context, WINDOWS)
    if kind == "text":
        yield from (Case({"input_ids": ids[None]}, 0) for ids in windows)
        return
    for n, name in enumerate(PICTURES[: len(windows) or None]):
        turn = model.turn("Describe this picture in detail.", [f"sample:{name}"], quiet=True)
        inputs = model.prompter.chat([turn])
        asked = inputs["input_ids"].shape[1]
        if windows:
            more = windows[n][: context - asked]
        else:
            limits = ANSWER_TOKENS, model.manifest.stop_tokens, model.manifest.vocabulary
            more = torch.tensor(exact.generate(inputs, *limits))
        inputs["input_ids"] = torch.cat([inputs["input_ids"], more[None]], 1)
        del inputs["attention_mask"]
        if "mm_token_type_ids" in inputs:
            kinds = inputs["mm_token_type_ids"]
            inputs["mm_token_type_ids"] = torch.nn.functional.pad(kinds, (0, len(more)))
        yield Case(inputs, asked - 1)


def round_as_stock(exact: FloatModel) -> None:
    """Levels are rounded against each block's own scale, and then that scale is rounded."""
    for layer in exact.module.get_decoder().layers.modules():
        if isinstance(layer, torch.nn.Linear):
            blocks = layer.weight.unflatten(1, (-1, STOCK_BLOCK))
            steps = blocks.abs().amax(-1, keepdim=True) / 7
            unit = steps.amax(1, keepdim=True) / 16
            blocks.copy_((blocks / steps).round() * (steps / unit).round().clamp(1, 16) * unit)


def show(label: str, scored: list[Case], actual: Iterator[torch.Tensor], wanted: list) -> None:
    scores = Scores()
    for case, ours, theirs in zip(scored, actual, wanted, strict=True):
        following = torch.cat([case.inputs["input_ids"][0, case.first + 1 :], torch.tensor([-1])])
        scores.add(ours, theirs, following)
    result = scores.accuracy()
    print(
        f"{label:24} {result.tokens} tokens, KL {result.kl:.4f}, top-1 {result.top1:.1%},"
        f" perplexity {result.perplexity:.2f} (float {result.float_perplexity:.2f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle", type=Path)
    parser.add_argument("kinds", nargs="+", choices=("text", "after", "answers"))
    parser.add_argument("--text", type=Path, help="for `text` and `after`")
    parser.add_argument("--on", action="append", help="a target; may be repeated (simulation)")
    parser.add_argument("--no-stock", action="store_true", help="leave out stock's rows")
    options = parser.parse_args()
    if set(options.kinds) != {"answers"} and not options.text:
        parser.error("`text` and `after` need --text.")
    models = [qnn_export.load(options.bundle, on) for on in options.on or ["simulation"]]
    size = (options.bundle / "model.pte").stat().st_size
    print(f"{models[0].manifest.recipe['name']}, model.pte {size / 1e6:.0f} MB")

    with Reference(models[0].bundle).loaded() as exact:
        scored = {kind: [*cases(kind, models[0], exact, options.text)] for kind in options.kinds}
        wanted = {kind: [case.logits_of(exact) for case in scored[kind]] for kind in scored}
        round_as_stock(exact)
        for kind in () if options.no_stock else scored:
            actual = (case.logits_of(exact) for case in scored[kind])
            show(f"{kind}, stock rounding", scored[kind], actual, wanted[kind])
    for model in models:
        for kind in scored:
            actual = (model.logits(**case.inputs)[0, case.first :] for case in scored[kind])
            show(f"{kind}, {model.target}", scored[kind], actual, wanted[kind])


if __name__ == "__main__":
    main()
