"""Answer one prompt."""

import argparse

from qnn_export.commands import add_bundle, add_target, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("--prompt", metavar="TEXT", required=True)
    parser.add_argument(
        "--image",
        metavar="FILE",
        action="append",
        default=[],
        help="a picture, or sample:cat; may be repeated",
    )
    parser.add_argument("--max-new-tokens", metavar="N", type=positive, default=128)
    add_target(parser)


def run(options: argparse.Namespace) -> None:
    from qnn_export.runtime.model import load

    model = load(options.bundle, options.on)
    for piece in model.stream(options.prompt, options.image, options.max_new_tokens):
        print(piece, end="", flush=True)
    print()
