"""Print text that a user, a file or a model wrote, so that it stays text."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qnn_export.runtime.answer import Answer
    from qnn_export.runtime.loop import Timings
    from qnn_export.runtime.model import Model

# Controls but for tab and line feed, and the stand-ins for bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes what a terminal would obey, and what its encoding lacks."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def show_error(error: Exception) -> None:
    tell("error: " + " ".join(str(error).split()))


def show_answer(answer: Answer, model: Model) -> None:
    """Stream it to standard output, then say on standard error how it ended and what it took."""
    try:
        for piece in answer:
            print(printable(piece), end="", flush=True)
    finally:
        answer.close()
        if answer.begun:
            print(flush=True)
    if answer.ending == "limit":
        tell(f"Cut short at {len(answer.tokens)} tokens. Raise --max-new-tokens for more.")
    if answer.ending == "context":
        tell(f"Cut short: the context of {model.manifest.context} tokens is full.")
    if answer.timings:
        tell(_describe(answer, answer.timings, model.target))


def time_source(on_phone: bool, target: str) -> str:
    return "Phone times" if on_phone else f"Host times ({target}), not a phone's"


def _describe(answer: Answer, timings: Timings, target: str) -> str:
    # Prefill gives the first token. Decode gives each later one, the stop token among them.
    steps = len(answer.tokens) - (answer.ending != "stop")
    speed = f", {steps / timings.decode:.1f} tokens/s" if steps and timings.decode else ""
    reused = f", {answer.reused} more reused" if answer.reused else ""
    return (
        f"{time_source(timings.on_phone, target)}: vision {timings.vision:.3f} s;"
        f" prefill {timings.prefill:.3f} s ({timings.prompt_tokens} tokens{reused});"
        f" decode {timings.decode:.3f} s ({steps} tokens{speed});"
        f" first token {timings.vision + timings.prefill:.3f} s."
    )
