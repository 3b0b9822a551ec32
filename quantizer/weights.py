"""Weights on the device's exact grids: LPBQ and per-channel integers."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import torch

MAX_MULTIPLIER = 16
_SMALLEST_SCALE = 1e-20


@dataclass(frozen=True)
class WeightFormat:
    bits: int  # 16 is fp16
    block: int | None = None  # LPBQ: how many inputs share a multiplier

    @property
    def levels(self) -> tuple[int, int]:
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    @property
    def bytes_per_weight(self) -> float:
        return self.bits / 8 + (1 / self.block if self.block else 0)

    def fitted(self, shape: torch.Size) -> WeightFormat:
        """This format, or the nearest at least as fine that a weight of `shape` can take."""
        if not self.block:
            return self
        blocks = [size for size in (32, 16) if size <= self.block and shape[1] % size == 0]
        return WeightFormat(4, blocks[0]) if blocks and len(shape) == 2 else WeightFormat(8)

    def __str__(self) -> str:
        return next(name for name, known in WEIGHT_FORMATS.items() if known == self)


WEIGHT_FORMATS = {
    "int4": WeightFormat(4),
    "lpbq32": WeightFormat(4, 32),
    "lpbq16": WeightFormat(4, 16),
    "int8": WeightFormat(8),
    "fp16": WeightFormat(16),
}


@dataclass
class QuantizedWeight:
    """`weight[o, i] = scales[o] * multipliers[o, i // block] * levels[o, i]`."""

    bits: int
    levels: torch.Tensor  # int8, in the weight's shape
    scales: torch.Tensor  # float32 [outputs]
    multipliers: torch.Tensor | None = None  # uint8 [outputs, blocks], from 1 to 16

    @property
    def format(self) -> WeightFormat:
        if self.multipliers is None:
            return WeightFormat(self.bits)
        return WeightFormat(self.bits, self.levels.shape[1] // self.multipliers.shape[1])

    def integers(self) -> torch.Tensor:
        """Levels times multipliers, which always fit in 8 bits."""
        if self.multipliers is None:
            return self.levels
        blocks = self.levels.unflatten(1, (self.multipliers.shape[1], -1))
        return (blocks * self.multipliers.to(torch.int8)[..., None]).flatten(1)

    def split(self, sizes: list[int]) -> list[QuantizedWeight]:
        """The weights of layers that were stacked along their outputs."""
        spans = [slice(*span) for span in pairwise(accumulate(sizes, initial=0))]
        blocks = self.multipliers
        return [
            QuantizedWeight(
                self.bits, self.levels[s], self.scales[s], None if blocks is None else blocks[s]
            )
            for s in spans
        ]

    def dequantize(self) -> torch.Tensor:
        return self.integers().float().mul_(self.scales.view(-1, *[1] * (self.levels.ndim - 1)))

    @cached_property
    def kept_integers(self) -> torch.Tensor:
        """For decoding, which reads every weight again for each token."""
        return self.integers().contiguous()


def dense(weight: torch.Tensor | QuantizedWeight) -> torch.Tensor:
    return weight.dequantize() if isinstance(weight, QuantizedWeight) else weight


def covering_steps(values: torch.Tensor, format: WeightFormat) -> torch.Tensor:
    """The smallest step at which the levels reach every value along the last axis."""
    least, most = format.levels
    low, high = values.aminmax(dim=-1)
    return torch.maximum(low / least, high / most)


def usable_scales(scales: torch.Tensor) -> torch.Tensor:
    """A dead channel gets an ordinary scale, against which its bias can still be written."""
    ordinary = scales.max() if scales.max() > _SMALLEST_SCALE else scales.new_tensor(1e-3)
    return torch.where(scales > _SMALLEST_SCALE, scales, ordinary)


def round_to_nearest(weight: torch.Tensor, format: WeightFormat) -> QuantizedWeight:
    matrix = weight.float().flatten(1)
    blocks = matrix.unflatten(1, (-1, format.block or matrix.shape[1]))
    steps = covering_steps(blocks, format)
    scales = usable_scales(steps.amax(1) / (MAX_MULTIPLIER if format.block else 1))
    multipliers = (steps / scales[:, None]).round().clamp(1, MAX_MULTIPLIER)
    levels = (blocks / (scales[:, None] * multipliers)[..., None]).round_().clamp_(*format.levels)
    return QuantizedWeight(
        format.bits,
        levels.to(torch.int8).reshape(weight.shape),
        scales,
        multipliers.to(torch.uint8) if format.block else None,
    )
