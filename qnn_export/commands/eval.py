"""Score a bundle beside its float model."""

import argparse
import sys
from pathlib import Path

from qnn_export.commands import add_bundle, add_json, add_source, add_target, positive


def _count(text: str) -> int:
    return sys.maxsize if text == "all" else positive(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("--text", metavar="FILE", type=Path, required=True)
    parser.add_argument("--windows", metavar="N|all", type=_count, default=4)
    add_target(parser)
    add_source(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> None:
    from qnn_export.evaluation.text import evaluate_text
    from qnn_export.runtime.model import load

    model = load(options.bundle, options.on)
    result = evaluate_text(model, options.text, options.windows, options.source)
    print(result.model_dump_json(indent=2) if options.json else result.as_text())
