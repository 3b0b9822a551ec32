"""The `qnn-export` command. Nothing heavy is imported until a command runs."""

import argparse
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from qnn_export.commands.terminal import printable, show_error
from qnn_export.errors import ExportError

# Each is a module of `qnn_export.commands`, with `add_arguments` and `run`.
COMMANDS = ("export", "generate", "chat", "eval", "vision", "estimate", "report", "recipes")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}. See {self.prog} --help.\n")


def main(arguments: Sequence[str] | None = None, default_model: str | None = None) -> int:
    parser = _Parser(prog="qnn-export", description="Put a model on a Snapdragon NPU.")
    verbose = "show tracebacks and the libraries' logs"
    parser.add_argument("--verbose", action="store_true", help=verbose)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"qnn_export.commands.{name}")
        command = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run, default_model=default_model)
        module.add_arguments(command)
        command.add_argument(
            "--verbose", action="store_true", default=argparse.SUPPRESS, help=verbose
        )
    options = parser.parse_args(arguments)
    _set_logging(options.verbose)
    try:
        return options.run(options) or 0
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # whoever read our output has gone
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (ExportError, OSError) as error:
        if options.verbose:
            raise
        show_error(error)
        return 1


def _set_logging(verbose: bool) -> None:
    if verbose:
        logging.basicConfig(level=logging.INFO)
        logging.getLogger("qnn_export").setLevel(logging.DEBUG)
        return
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
