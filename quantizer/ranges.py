"""What calibration learns about one tensor."""

from dataclasses import dataclass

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
