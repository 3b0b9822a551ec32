"""A QNN graph as plain data, so that a worker can compile it without importing torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np


@dataclass(eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: str  # a QNN_DATATYPE_ suffix, such as UFIXED_POINT_16
    scale: float | np.ndarray | None = None  # an array has one scale for each output channel
    zero_point: int = 0
    axis: int = 0  # where the output channels are
    bits: int | None = None  # set where fewer bits are used than the type has
    multipliers: np.ndarray | None = None  # LPBQ: [channels, blocks]
    data: np.ndarray | None = None  # a constant's values
    port: tuple[Literal["input", "output"], int] | None = None


@dataclass
class Op:
    kind: str  # the name in QNN's operator definitions
    inputs: list[Tensor]
    outputs: list[Tensor]
    # The numpy type of each scalar or array is its QNN type.
    params: dict[str, Any] = field(default_factory=dict)


Netlist = list[Op]
