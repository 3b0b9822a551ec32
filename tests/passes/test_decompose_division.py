import pytest
import torch
from rewriting import Rewritten

from qnn_export.passes.decompose_division import decompose_division

FUNCTIONS = [
    torch.remainder,
    torch.fmod,
    lambda x, y: torch.div(x, y, rounding_mode="floor"),
    lambda x, y: torch.div(x, y, rounding_mode="trunc"),
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("unit", [1, 0.25])
def test_every_sign_and_every_whole_quotient(function, unit):
    x, y = torch.arange(-24, 25)[:, None] * unit, torch.tensor([-8, -3, -1, 1, 2, 6]) * unit
    result = Rewritten(
        decompose_division, lambda x, y: (function(x, y), function(x, -3)), x, y, tolerance=0
    )
    assert not {"remainder", "fmod", "floor"} & set(result.operators)


def test_a_number_as_the_dividend():
    Rewritten(decompose_division, lambda x: torch.remainder(7.5, x), torch.tensor([-2.0, 2.5, 4]))


def test_trunc():
    assert (
        "trunc" not in Rewritten(decompose_division, torch.trunc, torch.arange(-9, 9) / 4).operators
    )
