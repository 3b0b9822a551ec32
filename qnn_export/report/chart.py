"""Lay out a chart of error by part. Places are percentages, so its text never shrinks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from qnn_export.bundle.manifest import PartSummary

_MOST_LABELS = 8  # what a phone's width holds


@dataclass
class Column:
    part: PartSummary
    label: str
    centre: float
    own: float  # heights, from the bottom
    total: float


@dataclass
class Chart:
    columns: list[Column]
    bar_width: float
    ticks: list[tuple[float, float]]  # each height, and the error there

    @property
    def worst(self) -> PartSummary:
        return max((column.part for column in self.columns), key=lambda part: part.own_error)


def error_chart(parts: Sequence[PartSummary]) -> Chart:
    """The manifest's errors are squared. The chart shows their roots, as shares of the signal."""
    peak = max(max(part.own_error, part.total_error, 1e-10) for part in parts) ** 0.5
    power = 10 ** math.floor(math.log10(peak / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= peak)
    count = math.ceil(peak / step)
    slot, scale = 100 / len(parts), 100 / (count * step)
    columns = [
        Column(p, label, (n + 0.5) * slot, p.own_error**0.5 * scale, p.total_error**0.5 * scale)
        for n, (p, label) in enumerate(zip(parts, _labels(parts), strict=True))
    ]
    ticks = [(n * step * scale, n * step) for n in range(count + 1)]
    return Chart(columns, min(slot * 0.7, 9), ticks)


def _labels(parts: Sequence[PartSummary]) -> list[str]:
    """The two ends, and evenly spaced block numbers that keep clear of them."""
    every, last = math.ceil(len(parts) / _MOST_LABELS), len(parts) - 1
    labels = []
    for n, part in enumerate(parts):
        name = part.name.split(".", 1)[-1].replace("embedding", "input")
        clear = name.isdigit() and int(name) % every == 0 and every <= n <= last - every
        labels.append(name if n in (0, last) or clear else "")
    return labels
