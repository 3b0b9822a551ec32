"""A loaded bundle, as `qnn_export.load` gives it."""

import contextlib
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from qnn_export.bundle.folder import HOST, PROCESSOR, Bundle, open_bundle
from qnn_export.bundle.manifest import Method
from qnn_export.bundle.network import network_of
from qnn_export.bundle.parts import TABLES
from qnn_export.errors import ExportError
from qnn_export.models import load_family
from qnn_export.runtime.answer import Answer, Ending, ending_of
from qnn_export.runtime.chat import Chat
from qnn_export.runtime.history import History
from qnn_export.runtime.loop import Backend, Engine, Loop, Timings
from qnn_export.runtime.options import MAX_NEW_TOKENS, parse_target
from qnn_export.runtime.prompts import PictureSource, Prompter, Turn
from qnn_export.runtime.request import Request, prepare
from qnn_export.runtime.sampling import GREEDY, Sampling
from qnn_export.runtime.simulation import Simulation

_LONGEST_TOKEN = 256  # characters: past this many for each place, a prompt cannot fit


def load(folder: str | Path, on: str = "simulation") -> Model:
    """Open a bundle on the `simulation`, the `emulator` or a phone, `adb[:SERIAL]`."""
    parse_target(on)  # before the bundle, which takes seconds to verify
    return Model(open_bundle(folder), on)


class Model:
    """It has one cache, so it gives one answer at a time."""

    def __init__(self, bundle: Bundle, on: str) -> None:
        self.bundle, self.manifest = bundle, bundle.manifest
        self.target, self._serial = parse_target(on)
        with safe_open(bundle.folder / HOST / TABLES, "pt") as tables:
            places = tables.get_tensor("places") if "places" in tables.keys() else None  # noqa: SIM118
        settings = bundle.folder / PROCESSOR
        self.prompter = Prompter(settings, load_family(settings), places)
        self.network = network_of(bundle)
        self._history, self._running = History(), contextlib.ExitStack()
        self.engine: Engine
        if self.target == "adb":
            self.engine = import_module("qnn_export.runtime.phone").connect(bundle, self._serial)
        else:
            self.engine = Loop(self.manifest, self.backend(self.manifest.methods))

    def backend(self, methods: Mapping[str, Method]) -> Backend:
        """The target, for methods that may be cut in other shards."""
        if self.target == "simulation":
            return Simulation(self.network, methods)
        # Only these targets pay for importing ExecuTorch.
        from qnn_export.htp.socs import find_soc
        from qnn_export.runtime.emulator import Emulator
        from qnn_export.runtime.phone.backend import PhoneBackend

        soc = find_soc(self.manifest.soc)
        if self.target == "adb":
            return PhoneBackend(self.network, methods, soc, self._serial)
        return Emulator(self.network, methods, soc)

    def logits(self, **inputs: Any) -> torch.Tensor:
        """float32 [1, tokens, vocabulary], from what the Hugging Face processor returns."""
        request = prepare(self.prompter.prompt(inputs), self.manifest)
        self._take_cache(History())
        return self.engine.logits(request)[None]

    def generate(
        self,
        prompt: str,
        images: Sequence[PictureSource] = (),
        max_new_tokens: int = MAX_NEW_TOKENS,
        **sampling: Any,
    ) -> str:
        """The answer: greedy, unless given a `temperature`, and perhaps `top_k` and `seed`."""
        return "".join(self.stream(prompt, images, max_new_tokens, **sampling))

    def stream(
        self,
        prompt: str,
        images: Sequence[PictureSource] = (),
        max_new_tokens: int = MAX_NEW_TOKENS,
        **sampling: Any,
    ) -> Answer:
        request = self.request([self.turn(prompt, images)])
        return self.answer(request, max_new_tokens, Sampling(**sampling))

    def chat(self, max_new_tokens: int = MAX_NEW_TOKENS, **sampling: Any) -> Chat:
        return Chat(self, max_new_tokens, Sampling(**sampling))

    def turn(
        self, prompt: str, images: Sequence[PictureSource] | None = (), quiet: bool = False
    ) -> Turn:
        if not isinstance(images, Sequence | None) or isinstance(images, str):
            raise ExportError("images must be a list of pictures, even of one.")
        if len(prompt) > _LONGEST_TOKEN * self.manifest.context:
            raise ExportError(
                f"The prompt is far longer than the context of {self.manifest.context} tokens."
            )
        if not prompt.strip() and not images:
            raise ExportError("The prompt is empty.")
        largest = max(self.manifest.buckets, default=0)
        pictures = [self.prompter.fit(image, largest, quiet) for image in images or ()]
        return Turn("user", prompt, pictures)

    def request(self, turns: Sequence[Turn]) -> Request:
        return prepare(self.prompter.prompt(self.prompter.chat(turns)), self.manifest)

    def answer(
        self, request: Request, limit: int, sampling: Sampling = GREEDY, reuse: bool = False
    ) -> Answer:
        """With `reuse`, what the request shares with the last one is not run again."""
        if limit < 1:
            raise ExportError(f"max_new_tokens is {limit}. Give 1 or more.")
        history = History(pictures=request.pictures)
        before = self._take_cache(history)
        kept = min(before.shared_with(request), self.engine.used) if reuse else 0
        # Until a token comes, an interruption may leave anything in the cache past this point.
        history.ids = request.ids[:kept].tolist()
        tokens = self._tokens(replace(request, kept=kept), limit, sampling, history)
        return Answer(self.prompter.tokenizer, tokens, kept)

    def _take_cache(self, history: History) -> History:
        """Ends any answer still running, and returns what the cache held."""
        self._running.close()
        before, self._history = self._history, history
        return before

    def _tokens(
        self, request: Request, limit: int, sampling: Sampling, history: History
    ) -> Generator[int, None, tuple[Ending, Timings]]:
        def check_turn() -> None:
            if self._history is not history:
                raise ExportError(
                    "A later request has taken this answer's cache. Read each answer to its end"
                    " before the next, or load the bundle twice."
                )

        ids = request.ids.tolist()
        check_turn()
        tokens = self.engine.generate(request, limit, sampling)
        self._running = contextlib.ExitStack()
        with self._running as running:
            if isinstance(tokens, Generator):  # a phone must be told to stop
                running.callback(tokens.close)
            for token in tokens:
                ids.append(token)
                history.ids = ids
                yield token
                check_turn()
        history.ids, asked = ids, len(request.ids)
        return ending_of(asked, len(ids) - asked, limit, self.manifest.context), self.engine.timings
