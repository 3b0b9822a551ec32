"""One module for each command. Each imports what is heavy inside `run`, to keep `--help` quick."""

import argparse
from pathlib import Path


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
