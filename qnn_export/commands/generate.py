"""Answer one prompt."""

import argparse

from qnn_export import commands
from qnn_export.commands.terminal import show_answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands.add_bundle(parser)
    parser.add_argument("--prompt", metavar="TEXT", required=True)
    commands.add_images(parser)
    commands.add_limit(parser)
    commands.add_sampling(parser)
    commands.add_target(parser)


def run(options: argparse.Namespace) -> None:
    sampling = commands.sampling_of(options)
    model = commands.load_model(options)
    answer = model.stream(options.prompt, options.image, options.max_new_tokens, **sampling)
    show_answer(answer, model)
