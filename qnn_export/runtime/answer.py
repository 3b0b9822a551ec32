"""An answer as it arrives: its text in pieces, then why it ended and how long it took."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any, Literal

from qnn_export.runtime.loop import Timings

Ending = Literal["stop", "limit", "context"]


def decode(tokenizer: Any, tokens: Iterable[int]) -> str:
    """A character whose last bytes are still to come is left out."""
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    return tokenizer.decode(list(tokens), **options).lstrip(" ").rstrip("\ufffd")


def ending_of(prompt_tokens: int, new_tokens: int, limit: int, context: int) -> Ending:
    if prompt_tokens + new_tokens > context:  # the last token needs no place in the cache
        return "context"
    return "limit" if new_tokens == limit else "stop"


class Answer(Iterator[str]):
    """Iterate to get the text in pieces, none of which splits a character."""

    def __init__(
        self, tokenizer: Any, tokens: Generator[int, None, tuple[Ending, Timings]], reused: int
    ) -> None:
        self._tokenizer, self._source = tokenizer, tokens
        self.reused = reused  # prompt tokens that were in the cache already
        self.tokens: list[int] = []
        self.text = ""
        # These two are None until the answer is over, and stay so if it is abandoned.
        self.ending: Ending | None = None
        self.timings: Timings | None = None

    @property
    def begun(self) -> bool:
        return bool(self.text or self.ending)

    def __next__(self) -> str:
        while True:
            try:
                self.tokens.append(next(self._source))
            except StopIteration as end:
                if end.value:
                    self.ending, self.timings = end.value
                raise
            text = decode(self._tokenizer, self.tokens)
            if piece := text[len(self.text) :]:
                self.text += piece
                return piece

    def close(self) -> None:
        """Stop generating."""
        self._source.close()
