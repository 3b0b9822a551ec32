"""Score a bundle beside its float model."""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from qnn_export import commands
from qnn_export.commands.terminal import printable, tell
from qnn_export.errors import ExportError
from qnn_export.runtime.options import MAX_NEW_TOKENS

if TYPE_CHECKING:
    from qnn_export.runtime.model import Model

_WINDOWS = 4
_ONLY_WITH = {"windows": "text", "out": "cases", "max_new_tokens": "cases"}


def _count(text: str) -> int:
    return sys.maxsize if text == "all" else commands.positive(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands.add_bundle(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--text", metavar="FILE", type=Path, help="perplexity, KL and top-1 agreement on a text")
    add("--cases", metavar="FILE", type=Path, help="answer rows of case_id|image_file|prompt")
    add = parser.add_argument
    add("--windows", metavar="N|all", type=_count, help=f"contexts of text to score ({_WINDOWS})")
    add("--out", metavar="FILE", type=Path, help="the cases' results (DIR/eval-cases.json)")
    commands.add_limit(parser, default=None)
    commands.add_target(parser)
    commands.add_source(parser)
    commands.add_json(parser)


def run(options: argparse.Namespace) -> int:
    for name, mode in _ONLY_WITH.items():
        if getattr(options, name) and not getattr(options, mode):
            raise ExportError(f"--{name.replace('_', '-')} is only for --{mode}. Leave it out.")
    return (_text if options.text else _cases)(commands.load_model(options), options)


def _text(model: Model, options: argparse.Namespace) -> int:
    from qnn_export.evaluation.text import evaluate_text

    result = evaluate_text(model, options.text, options.windows or _WINDOWS, options.source)
    print(result.model_dump_json(indent=2) if options.json else result.as_text())
    return 0


def _cases(model: Model, options: argparse.Namespace) -> int:
    from qnn_export.bundle.folder import CASES
    from qnn_export.evaluation.cases import evaluate_cases
    from qnn_export.evaluation.outputs import Output
    from qnn_export.evaluation.results import MARK

    limit = options.max_new_tokens or MAX_NEW_TOKENS
    out = Output(options.out or model.bundle.folder / CASES, MARK)
    result = evaluate_cases(model, options.cases, out, limit, options.source)
    if options.json:
        print(
            json.dumps(result.model_dump(exclude={"cases": {"__all__": {"thumbnail"}}}), indent=2)
        )
    else:
        print(printable(result.as_text()))
    total = result.summary
    if total.answered:
        tell(f"Wrote {out.path}, which `qnn-export report` shows with the pictures.")
    if total.failed:
        tell(f"error: {total.failed} of {len(result.cases)} rows failed; each says why.")
    return int(total.failed > 0)
