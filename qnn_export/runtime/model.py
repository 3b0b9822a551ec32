"""A loaded bundle, as `qnn_export.load` gives it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from qnn_export.bundle.folder import HOST, PROCESSOR, Bundle, open_bundle
from qnn_export.bundle.network import network_of
from qnn_export.bundle.parts import TABLES
from qnn_export.errors import ExportError
from qnn_export.models import load_family
from qnn_export.runtime.loop import Engine, Loop
from qnn_export.runtime.prompts import PictureSource, Prompter, Turn
from qnn_export.runtime.request import Request, prepare
from qnn_export.runtime.simulation import Simulation

MAX_NEW_TOKENS = 128
_LONGEST_TOKEN = 256  # characters: past this many for each place, a prompt cannot fit


def load(folder: str | Path, on: str = "simulation") -> "Model":
    """Open a bundle on the `simulation` or the `emulator`."""
    if on not in ("simulation", "emulator"):
        raise ExportError(f"Unknown target {on!r}. Choose simulation or emulator.")
    return Model(open_bundle(folder), on)


class Model:
    def __init__(self, bundle: Bundle, on: str) -> None:
        self.bundle, self.manifest, self.on = bundle, bundle.manifest, on
        with safe_open(bundle.folder / HOST / TABLES, "pt") as tables:
            places = tables.get_tensor("places") if "places" in tables.keys() else None  # noqa: SIM118
        settings = bundle.folder / PROCESSOR
        self.prompter = Prompter(settings, load_family(settings), places)
        self.network = network_of(bundle)
        self.engine = self._engine()

    def _engine(self) -> Engine:
        if self.on == "simulation":
            return Loop(self.manifest, Simulation(self.network, self.manifest.methods))
        # Only this target pays for importing ExecuTorch.
        from qnn_export.htp.socs import find_soc
        from qnn_export.runtime.emulator import Emulator

        soc = find_soc(self.manifest.soc)
        return Loop(self.manifest, Emulator(self.network, self.manifest.methods, soc))

    def logits(self, **inputs: Any) -> torch.Tensor:
        """float32 [1, tokens, vocabulary], from what the Hugging Face processor returns."""
        return self.engine.logits(prepare(self.prompter.prompt(inputs), self.manifest))[None]

    def generate(
        self,
        prompt: str,
        images: Sequence[PictureSource] = (),
        max_new_tokens: int = MAX_NEW_TOKENS,
    ) -> str:
        """The greedy answer."""
        return "".join(self.stream(prompt, images, max_new_tokens))

    def stream(
        self,
        prompt: str,
        images: Sequence[PictureSource] = (),
        max_new_tokens: int = MAX_NEW_TOKENS,
    ) -> Iterator[str]:
        if max_new_tokens < 1:
            raise ExportError(f"max_new_tokens is {max_new_tokens}. Give 1 or more.")
        request = self.request([self.turn(prompt, images)])
        return self.text(self.engine.generate(request, max_new_tokens))

    def turn(self, prompt: str, images: Sequence[PictureSource] | None = ()) -> Turn:
        if not isinstance(images, Sequence | None) or isinstance(images, str):
            raise ExportError("images must be a list of pictures, even of one.")
        if len(prompt) > _LONGEST_TOKEN * self.manifest.context:
            raise ExportError(
                f"The prompt is far longer than the context of {self.manifest.context} tokens."
            )
        if not prompt.strip() and not images:
            raise ExportError("The prompt is empty.")
        largest = max(self.manifest.buckets, default=0)
        return Turn("user", prompt, [self.prompter.fit(image, largest) for image in images or ()])

    def request(self, turns: Sequence[Turn]) -> Request:
        return prepare(self.prompter.prompt(self.prompter.chat(turns)), self.manifest)

    def text(self, tokens: Iterable[int]) -> Iterator[str]:
        """The tokens' text in pieces, none of which splits a character."""
        seen, shown, text = [], 0, ""
        for token in tokens:
            seen.append(token)
            text = self.prompter.tokenizer.decode(
                seen, skip_special_tokens=True, clean_up_tokenization_spaces=False
            ).lstrip(" ")
            whole = text.rstrip("\ufffd")  # the rest of that character is still to come
            if len(whole) > shown:
                yield whole[shown:]
                shown = len(whole)
