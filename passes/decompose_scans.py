"""Spell the running operators that neither the HTP nor ExecuTorch has, in doubling steps.

cumprod(x)  ->  for s in 1, 2, 4, ...: x = cat([x[:s], x[s:] * x[:-s]])
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, cat

_rule = Rules()


def decompose_scans(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.cumprod.default)
def _product(out: Value, x: Value, axis: int, *_: Any) -> Value:
    rows = x.to(out.dtype).around(axis)
    for step in _steps(rows):
        done, earlier, later = _parts(rows, step)
        rows = cat([done, earlier * later], 1)
    return rows.reshape(*x.shape)


@_rule(aten.cummax.default, aten.cummin.default)
def _extreme(out: Value, x: Value, axis: int) -> tuple[Value, Value]:
    largest, rows = out.node.target is aten.cummax.default, x.around(axis)
    places = x.constant(torch.arange(rows.shape[1]).view(-1, 1).expand(rows.shape))
    for step in _steps(rows):
        done, earlier, later = _parts(rows, step)
        rows = cat([done, later.at_least(earlier) if largest else later.at_most(earlier)], 1)
        earlier_wins = earlier > later if largest else earlier < later  # a tie goes to the later
        done, earlier, later = _parts(places, step)
        places = cat([done, earlier_wins.where(earlier, later)], 1)
    return rows.reshape(*x.shape), places.reshape(*x.shape)


def _steps(rows: Value) -> Iterator[int]:
    return (2**power for power in range((rows.shape[1] - 1).bit_length()))


def _parts(rows: Value, step: int) -> tuple[Value, Value, Value]:
    """The first `step` entries, and the two sides of each pair that is `step` apart."""
    size = rows.shape[1]
    return rows.slice(1, 0, step), rows.slice(1, 0, size - step), rows.slice(1, step, size)
