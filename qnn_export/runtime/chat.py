"""A conversation, whose turns reuse the cache."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from qnn_export.errors import ExportError
from qnn_export.runtime.answer import Answer
from qnn_export.runtime.prompts import PictureSource, Turn
from qnn_export.runtime.request import prepare
from qnn_export.runtime.sampling import Sampling

if TYPE_CHECKING:
    from qnn_export.runtime.model import Model


class ContextFullError(ExportError):
    """The conversation so far leaves no room for this message. `Chat.reset` makes room."""


class Chat:
    def __init__(self, model: Model, max_new_tokens: int, sampling: Sampling) -> None:
        self.model, self.max_new_tokens, self.sampling = model, max_new_tokens, sampling
        self._exchanges: list[tuple[Turn, Answer]] = []

    @property
    def turns(self) -> list[Turn]:
        """An interrupted answer counts as far as it got. One that never began is forgotten."""
        return [
            turn
            for asked, answer in self._exchanges
            if answer.begun
            for turn in (asked, Turn("assistant", answer.text))
        ]

    def reset(self) -> None:
        self._exchanges.clear()

    def generate(self, prompt: str, images: Sequence[PictureSource] = ()) -> str:
        return "".join(self.stream(prompt, images))

    def stream(self, prompt: str, images: Sequence[PictureSource] = ()) -> Answer:
        model, earlier = self.model, self.turns
        asked, context = model.turn(prompt, images), model.manifest.context
        whole = model.prompter.prompt(model.prompter.chat([*earlier, asked]))
        if earlier and len(whole.ids) >= context:
            raise ContextFullError(
                f"The context is full: with this message the chat has {len(whole.ids)} tokens, and"
                f" the bundle was exported with --context {context}."
            )
        # One seed for all turns would give each answer the same draws.
        sampling = replace(self.sampling, seed=self.sampling.seed + len(earlier) // 2)
        request = prepare(whole, model.manifest)
        answer = model.answer(request, self.max_new_tokens, sampling, reuse=bool(earlier))
        self._exchanges.append((asked, answer))
        return answer
