"""A row of the operator table: a tiny module, and how to draw its inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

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
        torch.manual_seed(0)
        module = self.what.make().eval()
        for tensor in module.state_dict().values():  # gains of 1 and shifts of 0 would hide faults
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor += torch.rand_like(tensor) / 2
        return module

    def inputs(self, seed: int) -> tuple[torch.Tensor, ...]:
        torch.manual_seed(seed)
        return tuple(draw() for draw in self.draws)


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
