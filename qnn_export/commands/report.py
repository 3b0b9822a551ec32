"""Write one HTML page on a bundle's error, sizes and speed."""

import argparse
from pathlib import Path

from qnn_export import commands
from qnn_export.commands.terminal import printable, tell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    commands.add_bundle(parser)
    add("--out", metavar="FILE", type=Path, help="the page (DIR/report.html)")
    add("--results", metavar="FILE", type=Path, help="from eval --cases (DIR/eval-cases.json)")
    add("--all-shards", action="store_true", help="check every shard on the emulator; slow")
    add("--no-estimate", action="store_true", help="skip the cycle model, which must compile")
    commands.add_target(parser)
    commands.add_source(parser)


def run(options: argparse.Namespace) -> None:
    model = commands.load_model(options)
    from qnn_export.bundle.folder import REPORT
    from qnn_export.evaluation.outputs import Output
    from qnn_export.report.findings import Choices, gather
    from qnn_export.report.page import MARK, render

    out = Output(options.out or model.bundle.folder / REPORT, MARK)
    out.check(model.bundle)
    choices = Choices(options.source, options.results, options.all_shards, not options.no_estimate)
    found = gather(model, choices)
    out.write(render(model, found))
    for what, why in found.left_out.items():
        tell(f"{what}: left out. {why}")
    print(printable(f"Wrote {out.path}."))
