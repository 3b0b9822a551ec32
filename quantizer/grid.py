"""How the device holds an activation: on an integer grid, or in floating point."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

_SMALLEST_SCALE = 1e-20


class Float(enum.Enum):
    HALF = "fp16"
    FULL = "fp32"  # only on the CPU and at the borders of a graph

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self is Float.HALF else torch.float32

    def encode(self, values: torch.Tensor) -> torch.Tensor:
        return values.to(self.dtype)

    def decode(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.float()

    def snap(self, values: torch.Tensor) -> torch.Tensor:
        return values.half().to(values.dtype) if self is Float.HALF else values


@dataclass(frozen=True)
class Grid:
    """The values `scale * (n - zero_point)` for each unsigned integer `n` of `bits` bits."""

    bits: int
    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float, bits: int, symmetric: bool = False) -> Grid:
        """The finest grid that holds zero exactly and reaches from `low` to `high`."""
        low, high, top = min(low, 0.0), max(high, 0.0), 2**bits - 1
        if low == high:  # nothing was seen, so any scale will do; 1 keeps later ratios sane
            high = 1.0
        if symmetric:
            zero_point = 2 ** (bits - 1)
        else:
            zero_point = round(top * -low / (high - low))
            zero_point = min(max(zero_point, int(low < 0)), top - int(high > 0))
        scale = max(-low / max(zero_point, 1), high / max(top - zero_point, 1), _SMALLEST_SCALE)
        return cls(bits, float(np.float32(scale)), zero_point)

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8 if self.bits == 8 else torch.uint16

    @property
    def limits(self) -> tuple[float, float]:
        return -self.zero_point * self.scale, (2**self.bits - 1 - self.zero_point) * self.scale

    def encode(self, values: torch.Tensor) -> torch.Tensor:
        return (self._steps(values.float()) + self.zero_point).to(self.dtype)

    def decode(self, stored: torch.Tensor) -> torch.Tensor:
        return (stored.float() - self.zero_point) * self.scale

    def snap(self, values: torch.Tensor) -> torch.Tensor:
        return self._steps(values).mul_(self.scale)

    def _steps(self, values: torch.Tensor) -> torch.Tensor:
        top = 2**self.bits - 1 - self.zero_point
        return (values / self.scale).round_().clamp_(-self.zero_point, top)


Encoding = Grid | Float


def encoding_to_json(encoding: Encoding) -> Any:
    if isinstance(encoding, Float):
        return encoding.value
    return [encoding.bits, encoding.scale, encoding.zero_point]


def encoding_from_json(value: Any) -> Encoding:
    return Float(value) if isinstance(value, str) else Grid(*value)
