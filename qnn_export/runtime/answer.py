"""An answer as it arrives: its text in pieces, then why it ended and how long it took."""

from collections.abc import Generator, Iterator
from typing import Any, Literal

from qnn_export.runtime.loop import Timings

Ending = Literal["stop", "limit", "context"]


def ending_of(prompt_tokens: int, new_tokens: int, limit: int, context: int) -> Ending:
    if prompt_tokens + new_tokens > context:  # the last token needs no place in the cache
        return "context"
    return "limit" if new_tokens == limit else "stop"


class Transcript:
    """The text of the tokens so far. A character waits until its last byte has come."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.tokens: list[int] = []
        self.text = ""

    def add(self, token: int) -> str:
        """The text that this token completes, which may be none."""
        self.tokens.append(token)
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        whole = self._tokenizer.decode(self.tokens, **options).lstrip(" ").rstrip("\ufffd")
        # This may be shorter than before: SentencePiece spoils all of an unfinished run of bytes.
        piece = whole[len(self.text) :]
        self.text += piece
        return piece


class Answer(Transcript, Iterator[str]):
    """Iterate to get the text in pieces, none of which splits a character."""

    def __init__(
        self, tokenizer: Any, tokens: Generator[int, None, tuple[Ending, Timings]], reused: int
    ) -> None:
        super().__init__(tokenizer)
        self._source = tokens
        self.reused = reused  # prompt tokens that were in the cache already
        # These two are None until the answer is over, and stay so if it is abandoned.
        self.ending: Ending | None = None
        self.timings: Timings | None = None

    @property
    def begun(self) -> bool:
        return bool(self.text or self.ending)

    def __next__(self) -> str:
        piece = ""
        try:
            while not piece:
                piece = self.add(next(self._source))
        except StopIteration as end:
            if end.value:
                self.ending, self.timings = end.value
            raise
        return piece

    def close(self) -> None:
        """Stop generating."""
        self._source.close()
