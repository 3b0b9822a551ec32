"""The PT2E observer, which records a tensor's range."""

import math
from typing import Any

import torch
from torchao.quantization.pt2e import ObserverBase

from qnn_export.quantizer.ranges import Range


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
