"""Model a bundle's speed with the HTP compiler's cycle model."""

import argparse

from qnn_export.commands import add_bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument(
        "--chip", help="SA8797 (the default) or SA8255, which stand in for phones", default="SA8797"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> None:
    from qnn_export.bundle.folder import open_bundle
    from qnn_export.runtime.estimate import estimate

    result = estimate(open_bundle(options.bundle), options.chip)
    print(result.model_dump_json(indent=2) if options.json else result.as_text())
