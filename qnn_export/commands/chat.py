"""Talk with a bundle, over several turns."""

import argparse
import contextlib
import os
import re
import sys
from typing import TYPE_CHECKING

from qnn_export import commands
from qnn_export.commands.terminal import show_answer, show_error, tell
from qnn_export.errors import ExportError

if TYPE_CHECKING:
    from qnn_export.runtime.chat import Chat

_HELP = """\
/image FILE  add a picture to the next message
/reset       start again
/quit        leave, as Ctrl-D does; Ctrl-C stops an answer
//TEXT       send a message that starts with /"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands.add_bundle(parser)
    commands.add_images(parser)
    commands.add_limit(parser)
    commands.add_sampling(parser)
    commands.add_target(parser)


def run(options: argparse.Namespace) -> int:
    sampling = commands.sampling_of(options)
    model = commands.load_model(options)
    session = _Session(model.chat(options.max_new_tokens, **sampling))
    for source in options.image:
        session.attach(source)
    typed, failed = sys.stdin.isatty(), False
    if typed:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (gives `input` editing and history)
        tell(_HELP)
    while (line := _read(typed)) not in (None, "/quit", "/exit"):
        try:
            if line:
                session.obey(line)
        except KeyboardInterrupt:
            if not typed:
                raise
            tell("Stopped.")
        except ExportError as error:
            if options.verbose and not typed:
                raise
            show_error(error)
            failed = True
    return int(failed and not typed)  # a script must notice; a person already has


def _read(typed: bool) -> str | None:
    editable = typed and sys.stdout.isatty()
    if typed and not editable:
        print("> ", end="", file=sys.stderr, flush=True)
    try:
        return input("> " * editable).strip()
    except EOFError:
        if typed:
            tell("")
        return None
    except UnicodeDecodeError as error:
        raise ExportError("The input is not valid UTF-8.") from error


class _Session:
    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.pictures: list[str] = []

    def attach(self, source: str) -> None:
        self.chat.model.turn("", [source], quiet=True)  # refuse a bad picture now
        self.pictures.append(source)

    def obey(self, line: str) -> None:
        word, rest = re.split(r"\s+|$", line, maxsplit=1)
        if not line.startswith("/") or line.startswith("//"):
            self.ask(line.removeprefix("/"))
        elif word == "/image" and rest:
            quoted = re.fullmatch(r"""(['"])(.*)\1""", rest)  # as a file dropped on a terminal is
            self.attach(os.path.expanduser(quoted[2] if quoted else rest))
            tell(f"{len(self.pictures)} picture(s) will go with the next message.")
        elif line == "/reset":
            self.chat.reset()
            self.pictures.clear()
            tell("Started again.")
        elif line == "/help":
            tell(_HELP)
        else:
            raise ExportError(f"Cannot do {line!r}. Use /image FILE, /reset, /help or /quit.")

    def ask(self, text: str) -> None:
        from qnn_export.runtime.chat import ContextFullError

        try:
            answer = self.chat.stream(text, self.pictures)
        except ContextFullError as error:
            raise ExportError(f"{error} Type /reset to start again.") from error
        try:
            show_answer(answer, self.chat.model)
        finally:
            if answer.begun:  # otherwise the chat forgets this message, so they are still to send
                self.pictures = []
