"""The `embed` method, the only one that runs on the CPU: a lookup and the rotary tables."""

from collections.abc import Mapping

import torch
from torch import Tensor

from qnn_export.bundle.manifest import Method, Port


class Embed(torch.nn.Module):
    rows: Tensor
    scales: Tensor
    frequencies: Tensor

    def __init__(self, tables: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("rows", "scales", "frequencies"):
            self.register_buffer(name, tables[name])

    def forward(self, token: Tensor, position: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        row = self.rows.index_select(0, token).float() * self.scales.index_select(0, token)
        angles = position @ self.frequencies
        return row, angles.cos(), angles.sin()

    def describe(self) -> Method:
        def real(name: str, width: int) -> Port:
            return Port(name=name, shape=[1, width], dtype="float32", encoding="fp32")

        axes, pairs = self.frequencies.shape
        inputs = [Port(name="token", shape=[1], dtype="int64"), real("position", axes)]
        outputs = [real("x", self.rows.shape[1]), real("cos", pairs), real("sin", pairs)]
        return Method(tokens=1, inputs=inputs, outputs=outputs)
