"""What calibration learns about one tensor."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torchao.quantization.pt2e import ObserverBase

from qnn_export.quantizer.grid import Grid

# Unseen inputs go further than the samples did. At 16 bits, room for them costs little.
HEADROOM = {8: 1.0, 16: 2.0}


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def grid(self, bits: int, symmetric: bool = False) -> Grid:
        return Grid.covering(self.low * HEADROOM[bits], self.high * HEADROOM[bits], bits, symmetric)


class RangeObserver(ObserverBase):
    def __init__(self, dtype: torch.dtype, quant_min: int, quant_max: int, **_: Any) -> None:
        super().__init__(dtype)
        self.quant_min, self.quant_max = quant_min, quant_max
        self.qscheme = torch.per_tensor_affine
        self.seen: list[Range] = []

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.numel():
            low, high = map(float, x.aminmax())
            # NaN would vanish in min and max, so it counts as unbounded.
            self.seen.append(Range(low, high) if low <= high else Range(-math.inf, math.inf))
        return x

    def range(self) -> Range:
        seen = self.seen or [Range(0.0, 0.0)]
        return Range(min(each.low for each in seen), max(each.high for each in seen))

    def calculate_qparams(self) -> tuple[torch.Tensor, torch.Tensor]:
        grid = self.range().grid(self.quant_max.bit_length())
        return torch.tensor([grid.scale]), torch.tensor([grid.zero_point])
