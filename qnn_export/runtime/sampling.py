"""Choose the next token. The host draws the random numbers, so all targets share a seed."""

import math
import random
from dataclasses import dataclass

import torch

from qnn_export.errors import ExportError
from qnn_export.runtime.options import TOP_K


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # zero is greedy
    top_k: int = TOP_K
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf or self.top_k < 1:
            raise ExportError("The temperature must be zero or more, and top_k one or more.")

    def draws(self, count: int) -> list[float]:
        """A number in [0, 1) for each new token."""
        source = random.Random(self.seed)
        return [source.random() for _ in range(count)]

    def choose(self, logits: torch.Tensor, draw: float) -> int:
        """Among equal logits, the lower id comes first."""
        if not logits.max().isfinite():  # the largest is NaN if any is
            raise ExportError(
                "The model overflowed, and gave NaN or infinity. Export it with an integer recipe,"
                " such as w8a16."
            )
        if not self.temperature:
            return int(logits.argmax())
        values, ids = logits.double().sort(descending=True, stable=True)
        shares = ((values[: self.top_k] - values[0]) / self.temperature).exp().cumsum(0)
        return int(ids[(shares <= draw * shares[-1]).sum()])


GREEDY = Sampling()
