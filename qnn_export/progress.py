"""Progress and notes for the person at the terminal, on standard error."""

import sys

from tqdm import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar:24}| {elapsed}, {remaining} left{postfix}"


def progress_bar(label: str, total: float, done: float = 0) -> tqdm:
    # A log file gets few updates, and a quick job shows no bar.
    pause = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label, total=total, initial=done, bar_format=_FORMAT, mininterval=pause, delay=1
    )


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
