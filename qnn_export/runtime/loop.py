"""The generation loop, over anything that can call a bundle's methods."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from qnn_export.bundle.manifest import Manifest, Port
from qnn_export.bundle.network import port_dtype
from qnn_export.runtime.request import Picture, Request
from qnn_export.runtime.sampling import GREEDY, Sampling

Wires = dict[str, torch.Tensor]


class Backend(Protocol):
    def ready(self, methods: Sequence[str]) -> None:
        """Do any loading now, so that it is not timed."""

    def call(self, method: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]: ...


@dataclass
class Timings:
    """Seconds, for the latest request."""

    vision: float = 0.0
    prefill: float = 0.0  # up to the first token
    decode: float = 0.0
    prompt_tokens: int = 0
    new_tokens: int = 0
    on_phone: bool = False


class Engine(Protocol):
    """What runs requests: the loop below, or the runner on a phone."""

    timings: Timings
    used: int  # tokens in the cache

    def logits(self, request: Request) -> torch.Tensor: ...

    def generate(
        self, request: Request, max_new_tokens: int, sampling: Sampling = GREEDY
    ) -> Iterator[int]: ...

    def see(self, picture: Picture) -> Wires: ...


class Loop:
    def __init__(self, manifest: Manifest, backend: Backend) -> None:
        self.manifest, self.backend = manifest, backend
        self.timings = Timings()
        self.used = 0
        ports = {port.name: port for port in manifest.methods["decode"].inputs}
        self._cache = {
            cache.input: _filled(ports[cache.input], cache.fill) for cache in manifest.caches
        }

    def logits(self, request: Request) -> torch.Tensor:
        """[tokens, vocabulary], for each token that is not kept."""
        hidden, size = self._prefill(request), self.manifest.methods["score"].tokens
        logits = torch.empty(len(hidden), self.manifest.methods["score"].outputs[0].shape[-1])
        for rows, into in zip(hidden.split(size), logits.split(size), strict=True):
            scores = self._call("score", {"hidden": _padded(rows, size)})["logits"]
            into.copy_(scores.flatten(0, -2)[: len(rows)])
        return logits

    def generate(
        self, request: Request, max_new_tokens: int, sampling: Sampling = GREEDY
    ) -> Iterator[int]:
        """Ends at a stop token, which is not given, or when the context is full."""
        self.backend.ready(["head", "decode"])
        hidden, position = self._prefill(request)[-1], float(request.positions.max()) + 1
        started = time.perf_counter()
        for draw in sampling.draws(min(max_new_tokens, self.manifest.context)):
            logits = self._call("head", {"hidden": hidden})["logits"].flatten()
            token = sampling.choose(logits[: self.manifest.vocabulary], draw)
            if self.timings.new_tokens:
                self.timings.decode += time.perf_counter() - started
            else:
                self.timings.prefill += time.perf_counter() - started
            if token in self.manifest.stop_tokens:
                return
            self.timings.new_tokens += 1
            yield token
            if self.used == self.manifest.context or self.timings.new_tokens == max_new_tokens:
                return
            started = time.perf_counter()
            positions = torch.full_like(request.positions[:1], position)
            hidden = self.step("decode", self.embed(torch.tensor([token]), positions))
            position += 1

    def see(self, picture: Picture) -> Wires:
        """A picture's rows, by the decoder input that they fill. Sets `timings.vision`."""
        self.backend.ready([picture.method])
        started = time.perf_counter()
        ports = self.manifest.methods[picture.method].outputs
        outputs = zip(ports, self.backend.call(picture.method, picture.inputs), strict=True)
        self.timings = Timings(vision=time.perf_counter() - started)
        return {port.name: value.flatten(0, -2)[: picture.tokens] for port, value in outputs}

    def embed(self, ids: torch.Tensor, positions: torch.Tensor) -> Wires:
        pairs = zip(ids, positions, strict=True)
        rows = [self._call("embed", {"token": token, "position": at}) for token, at in pairs]
        return {name: torch.cat([row[name] for row in rows]) for name in rows[0]}

    def step(self, method: str, rows: Wires) -> torch.Tensor:
        """Run up to one chunk of tokens, add them to the cache, and return their hidden states."""
        count, outputs = len(rows["x"]), self._call(method, self.step_inputs(method, rows))
        for cache in self.manifest.caches:
            held = self._cache[cache.input]
            room = min(count, held.shape[cache.axis] - self.used)  # the very last is never read
            fresh = outputs[cache.output].narrow(cache.axis, 0, room)
            held.narrow(cache.axis, self.used, room).copy_(fresh)
        self.used += count
        return outputs["hidden"].flatten(0, -2)[:count]

    def step_inputs(self, method: str, rows: Wires) -> Wires:
        size = self.manifest.methods[method].tokens
        past = self.manifest.context - size
        earlier = (torch.arange(past) < self.used).expand(size, past)
        wires = {name: _padded(values, size) for name, values in rows.items()}
        wires["mask"] = torch.cat([earlier, torch.ones(size, size, dtype=torch.bool).tril()], 1)
        for cache in self.manifest.caches:
            wires[cache.input] = self._cache[cache.input].narrow(cache.axis, 0, past)
        ports = self.manifest.methods[method].inputs
        return {
            port.name: wires[port.name] if port.name in wires else _filled(port, 0)
            for port in ports
        }

    def _prefill(self, request: Request) -> torch.Tensor:
        kept, size = request.kept, self.manifest.methods["prefill"].tokens
        assert kept <= self.used and kept < len(request.ids)
        pictures = [each for each in request.pictures if each.first_token + each.tokens > kept]
        self.backend.ready(["embed", "prefill"])
        seen, timings = [], Timings(prompt_tokens=len(request.ids) - kept)
        for picture in pictures:
            seen.append(self.see(picture))
            timings.vision += self.timings.vision
        self.used, self.timings, started = kept, timings, time.perf_counter()

        rows = self.embed(request.ids[kept:], request.positions[kept:])
        for picture, features in zip(pictures, seen, strict=True):
            first = picture.first_token - kept
            for name, values in features.items():
                into = rows.setdefault(name, torch.zeros_like(rows["x"]))
                into[max(first, 0) : first + picture.tokens] = values[max(-first, 0) :]
        hidden = []
        while (left := len(request.ids) - self.used) > 0:
            # Prefill sees a shorter cache than decode, so the context's end goes token by token.
            whole = left > 1 and self.used <= self.manifest.context - size
            span = slice(self.used - kept, self.used - kept + (size if whole else 1))
            chunk = {name: values[span] for name, values in rows.items()}
            hidden.append(self.step("prefill" if whole else "decode", chunk))
        self.timings.prefill = time.perf_counter() - started
        return torch.cat(hidden)

    def _call(self, name: str, wires: Mapping[str, torch.Tensor]) -> Wires:
        method = self.manifest.methods[name]
        outputs = self.backend.call(name, [wires[p.name].reshape(p.shape) for p in method.inputs])
        return {port.name: value for port, value in zip(method.outputs, outputs, strict=True)}


def _filled(port: Port, value: int) -> torch.Tensor:
    return torch.full(port.shape, value, dtype=port_dtype(port))


def _padded(rows: torch.Tensor, size: int) -> torch.Tensor:
    """The last row is repeated, so that padding stays within the calibrated ranges."""
    return rows[torch.arange(size).clamp(max=len(rows) - 1)]
