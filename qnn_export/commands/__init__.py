"""One module for each command. Each imports what is heavy inside `run`, to keep `--help` quick."""

import argparse
import functools
import gc
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qnn_export.errors import ExportError
from qnn_export.runtime.options import MAX_NEW_TOKENS, TOP_K, parse_target

if TYPE_CHECKING:
    from qnn_export.runtime.model import Model


def load_model(options: argparse.Namespace) -> Model:
    """The bundle on its target. Call this before importing anything else that is heavy."""
    parse_target(options.on)
    return _loader()(options.bundle, options.on)


@functools.cache
def _loader() -> Callable[[Path, str], Model]:
    """The libraries' objects last for ever, so searching them for garbage only wastes seconds."""
    gc.disable()
    try:
        from qnn_export.runtime.model import load
    finally:
        gc.freeze()
        gc.enable()
    return load


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def add_bundle(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="DIR", type=Path, help="a folder that export wrote")


def add_target(parser: argparse.ArgumentParser) -> None:
    targets = "simulation (the default), emulator or adb[:SERIAL]"
    parser.add_argument("--on", metavar="TARGET", default="simulation", help=targets)


def add_source(parser: argparse.ArgumentParser) -> None:
    where = "the float model's folder or hub name, if it has moved since the export"
    parser.add_argument("--source", metavar="MODEL", help=where)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_images(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--image",
        metavar="FILE",
        action="append",
        default=[],
        required=required,
        help="a picture, or sample:cat; may be repeated",
    )


def add_limit(parser: argparse.ArgumentParser, default: int | None = MAX_NEW_TOKENS) -> None:
    longest = f"the longest answer ({MAX_NEW_TOKENS})"
    parser.add_argument(
        "--max-new-tokens", metavar="N", type=positive, default=default, help=longest
    )


def add_sampling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--temperature", metavar="T", type=float, help="sample the answer (0, which is greedy)")
    add("--top-k", metavar="K", type=positive, help=f"from the K likeliest tokens ({TOP_K})")
    add("--seed", metavar="N", type=int, help="one seed gives one answer (0)")


def sampling_of(options: argparse.Namespace) -> dict[str, Any]:
    chosen = {name: getattr(options, name) for name in ("temperature", "top_k", "seed")}
    given = {name: value for name, value in chosen.items() if value is not None}
    if given.keys() - {"temperature"} and not options.temperature:
        raise ExportError(
            "--top-k and --seed do nothing to a greedy answer. Add --temperature, above zero."
        )
    return given
