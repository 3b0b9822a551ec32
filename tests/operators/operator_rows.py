"""A row of the operator table: a tiny module, and how to draw its inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

Draw = Callable[[], torch.Tensor]
RECIPES = {"fp16": 25, "w8a16": 25, "w8a8": 20}  # the least agreement with float, in dB


class Function(nn.Module):
    def __init__(self, function: Callable) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@dataclass(frozen=True)
class Layer:
    make: Callable[[], nn.Module]


class Row:
    def __init__(self, name: str, what: Callable | Layer, *draws: Draw, quick: bool = False):
        self.name, self.what, self.draws, self.quick = name, what, draws, quick

    def module(self) -> nn.Module:
        if not isinstance(self.what, Layer):
            return Function(self.what)
        torch.manual_seed(1000)  # not an input's seed, or the two would be correlated
        module = self.what.make().eval()
        for tensor in module.state_dict().values():  # gains of 1 and shifts of 0 would hide faults
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor += torch.rand_like(tensor) / 2
        return module

    def inputs(self, seed: int) -> tuple[torch.Tensor, ...]:
        torch.manual_seed(seed)
        return tuple(draw() for draw in self.draws)


def worst_decibels(expected, actual) -> float:
    pairs = zip(tree_leaves(expected), tree_leaves(actual), strict=True)
    return min(_decibels(*pair) for pair in pairs)


def _decibels(want, got):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if torch.equal(want, got):
        return math.inf
    assert want.is_floating_point(), "integers and truth values must be exact"
    assert got.isfinite().all()
    return 10 * math.log10(want.double().square().sum() / (want - got).double().square().sum())


def between(low: float, high: float, *shape: int) -> Draw:
    return lambda: torch.rand(shape) * (high - low) + low


def signed(*shape: int) -> Draw:
    return between(-2, 2, *shape)


def positive(*shape: int) -> Draw:
    return between(0.5, 3, *shape)


def whole(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Draw:
    return lambda: torch.randint(low, high, shape).to(dtype)


def int32(low: int, high: int, *shape: int) -> Draw:
    return whole(low, high, *shape, dtype=torch.int32)


def quarters(*shape: int) -> Draw:
    """Multiples of 0.25, which fall exactly on the steps of floor, round and comparisons."""
    return lambda: torch.randint(-24, 25, shape) / 4


def distinct(*shape: int) -> Draw:
    """No two alike, so that positions have one right answer."""
    return lambda: torch.randperm(torch.Size(shape).numel()).view(shape) / 8 - 4


def truths(*shape: int) -> Draw:
    return lambda: torch.rand(shape) > 0.4


def fills(fill: float, *shape: int) -> Draw:
    """An additive mask that shows at least the first column."""
    hidden = truths(*shape)
    return lambda: torch.zeros(shape).masked_fill(hidden() & (torch.arange(shape[-1]) > 0), fill)
