"""Run only the vision tower: save its embeddings, or compare it with float."""

import argparse
import json
from pathlib import Path

from qnn_export import commands
from qnn_export.commands.terminal import printable, tell, time_source
from qnn_export.errors import ExportError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    commands.add_bundle(parser)
    commands.add_images(parser, required=True)
    add("--out", metavar="FILE", type=Path, help="save the embeddings as safetensors")
    add("--compare", action="store_true", help="compare them with transformers' float tower")
    segments = "also cut the tower every N blocks, and compare each segment with float"
    add("--segment-blocks", metavar="N", type=commands.positive, default=0, help=segments)
    commands.add_target(parser)
    commands.add_source(parser)
    commands.add_json(parser)


def run(options: argparse.Namespace) -> None:
    if not (options.out or options.compare or options.segment_blocks):
        raise ExportError("There is nothing to do. Give --out, --compare or --segment-blocks.")
    model = commands.load_model(options)
    from qnn_export.evaluation.outputs import Output
    from qnn_export.evaluation.vision import MARK, VisionRun, run_vision

    out = Output(options.out, MARK) if options.out else None
    asked = VisionRun(out, options.compare, options.segment_blocks, options.source)
    result = run_vision(model, options.image, asked)
    if options.json:
        print(json.dumps(result.model_dump(), indent=2))
    else:
        print(printable(result.as_text()))
    times = ", ".join(f"{picture.seconds:.3f} s" for picture in result.pictures)
    tell(f"{time_source(model.engine.timings.on_phone, model.target)}: vision {times}.")
    if out:
        tell(f"Wrote {out.path}.")
