"""Requests for the C++ runner, wherever it runs."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from qnn_export.bundle.folder import CHECKSUMS, MANIFEST, PROGRAM, Bundle
from qnn_export.bundle.manifest import Manifest
from qnn_export.htp.socs import Soc, find_soc
from qnn_export.runtime.loop import Engine, Timings, Wires
from qnn_export.runtime.phone import install
from qnn_export.runtime.phone.adb import Device
from qnn_export.runtime.phone.channel import Channel, Reply
from qnn_export.runtime.request import Picture, Request
from qnn_export.runtime.sampling import GREEDY, Sampling


def connect(bundle: Bundle, serial: str | None) -> Engine:
    """Send the bundle to the phone with this serial, or to the only one, and load it there."""
    device, soc = Device(serial), find_soc(bundle.manifest.soc)
    # Named after the folder, so that a new export to it replaces the old one on the phone too.
    there = "bundles/" + hashlib.sha256(bytes(bundle.folder.resolve())).hexdigest()[:16]
    files = {f"{there}/{CHECKSUMS}": install.File.at(bundle.folder / CHECKSUMS)}
    for name in (MANIFEST, PROGRAM):
        files[f"{there}/{name}"] = install.File(bundle.folder / name, bundle.checksums[name])
    return Phone(bundle.manifest, functools.partial(_start, device, soc, files, there))


def run_pte(
    path: Path,
    inputs: Sequence[torch.Tensor],
    soc: Soc,
    serial: str | None,
    qnn_version: str = "",
    method: str = "forward",
) -> list[torch.Tensor]:
    """Run a method of any .pte on a phone. `qnn_version` is the release that compiled it."""
    file = install.File.at(path)
    device, there = Device(serial), f"programs/{file.sha256[:16]}.pte"
    try:
        with closing(_start(device, soc, {there: file}, "--program", there, qnn_version)) as runner:
            return _call(runner, method, inputs)[1]
    finally:
        device.shell(f"rm -f {install.HOME}/{there}")


def _start(device: Device, soc: Soc, files: Mapping[str, install.File], *arguments: str) -> Channel:
    install.check_soc(device, soc)
    install.push_changed(device, {**install.runner_files(soc), **files})
    return Channel(functools.partial(device.start, install.runner_command(*arguments)), device.lost)


def _call(channel: Channel, method: str, inputs: Sequence[torch.Tensor]) -> Reply:
    return channel.ask({"do": "call", "method": method}, inputs)


class Phone:
    """The runner makes a token only when asked, so an answer may be dropped at any point."""

    def __init__(self, manifest: Manifest, start: Callable[[], Channel]) -> None:
        self.manifest, self._start = manifest, start
        self.timings = Timings(on_phone=True)
        self.used = 0
        self._channel = start()

    def logits(self, request: Request) -> torch.Tensor:
        """[tokens, vocabulary], for each token that is not kept."""
        head = self.manifest.methods["head"]
        hidden = self._prefill(request, hidden=True)[0][request.kept - len(request.ids) :]
        logits = torch.empty(len(hidden), head.outputs[0].shape[-1])
        for row, into in zip(hidden, logits, strict=True):
            _, (scores,) = _call(self._channel, "head", [row.view(head.inputs[0].shape)])
            into.copy_(scores.flatten())
        return logits

    def generate(
        self, request: Request, max_new_tokens: int, sampling: Sampling = GREEDY
    ) -> Iterator[int]:
        """Ends at a stop token, which is not given, or when the context is full."""
        self._prefill(request, hidden=False)
        top_k = min(sampling.top_k, self.manifest.vocabulary)
        message = {"do": "next", "temperature": sampling.temperature, "top_k": top_k}
        for draw in sampling.draws(min(max_new_tokens, self.manifest.context)):
            reply, _ = self._channel.ask(message | {"draw": draw})
            self._record(reply)
            if reply["token"] is None:
                return
            self.timings.new_tokens += 1
            yield reply["token"]

    def see(self, picture: Picture) -> Wires:
        """A picture's rows, by the decoder input that they fill. Sets `timings.vision`."""
        self._revive()
        reply, tensors = _call(self._channel, picture.method, picture.inputs)
        self.timings = Timings(vision=reply["seconds"], on_phone=True)
        outputs = zip(self.manifest.methods[picture.method].outputs, tensors, strict=True)
        return {port.name: value.flatten(0, -2)[: picture.tokens] for port, value in outputs}

    def _revive(self) -> None:
        """After a lost connection, start again with an empty cache."""
        if not self._channel.open:
            self.used = 0
            self._channel = self._start()

    def _prefill(self, request: Request, hidden: bool) -> list[torch.Tensor]:
        self._revive()
        self.used = kept = min(request.kept, self.used)
        self.timings = Timings(prompt_tokens=len(request.ids) - kept, on_phone=True)
        reply, tensors = self._channel.ask(*prefill_message(request, kept, hidden))
        self._record(reply)
        return tensors

    def _record(self, reply: Mapping[str, Any]) -> None:
        self.used = reply["used"]
        for stage in ("vision", "prefill", "decode"):
            setattr(self.timings, stage, reply[stage])


def prefill_message(
    request: Request, kept: int, hidden: bool
) -> tuple[dict[str, Any], list[torch.Tensor]]:
    """Pictures that are in the cache already are not sent again."""
    pictures = [each for each in request.pictures if each.first_token + each.tokens > kept]
    header = {
        "do": "prefill",
        "ids": request.ids.tolist(),
        "positions": request.positions.flatten().tolist(),
        "kept": kept,
        "hidden": hidden,
        "pictures": [vars(each) | {"inputs": len(each.inputs)} for each in pictures],
    }
    return header, [tensor for each in pictures for tensor in each.inputs]
