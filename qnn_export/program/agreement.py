"""How far results are from the float module's, and how far they may be."""

import math
from collections.abc import Sequence

import torch

from qnn_export.recipes import Choice

TOTAL = 1.0  # the noise of a result that is no use at all
_WRONG_INTEGER = 0.25  # over every recipe's allowance, however few of them are wrong


def allowance(choice: Choice) -> float:
    """The most noise that a right result has."""
    floor_db = 13 if choice.weights.bits == 4 else 20 if choice.activations == 8 else 25
    return 10 ** (-floor_db / 10)


def noise(expected: Sequence[torch.Tensor], actual: Sequence[torch.Tensor]) -> float:
    """The error's power over the signal's, in the worst output. Integers must be exact."""
    return max((_noise(*pair) for pair in zip(expected, actual, strict=True)), default=0.0)


def decibels(noise: float) -> float:
    return -10 * math.log10(noise) if noise else math.inf


def _noise(want: torch.Tensor, got: torch.Tensor) -> float:
    if want.shape != got.shape:
        return TOTAL
    if not want.is_floating_point():
        share = float((want != got).float().mean()) if want.numel() else 0.0
        return share and _WRONG_INTEGER + share * (TOTAL - _WRONG_INTEGER)
    want, got = want.double(), got.double()
    finite = want.isfinite()
    alike = (want == got) | (want.isnan() & got.isnan())
    if not torch.where(finite, got.isfinite(), alike).all():
        return TOTAL
    error, signal = float((want - got)[finite].square().sum()), float(want[finite].square().sum())
    return error and (min(error / signal, TOTAL) if signal else TOTAL)
