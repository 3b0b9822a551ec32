import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import nn, randn

from qnn_export.passes.decompose_functions import decompose_functions

DOMAINS = {
    (-6, 6): ["expm1", "sinh", "cosh", "asinh", "erf", "mish", "softplus", "elu", "leaky_relu"],
    (-0.99, 0.99): ["tan", "asin", "acos", "atanh", "log1p"],
    (1, 50): ["reciprocal", "log2", "log10", "acosh"],
}


@pytest.mark.parametrize(
    ("name", "ends"), [(n, ends) for ends, names in DOMAINS.items() for n in names]
)
def test_over_the_domain(name, ends):
    function = getattr(torch, name, None) or getattr(F, name)
    assert (
        name not in Rewritten(decompose_functions, function, torch.linspace(*ends, 201)).operators
    )


@seeded
@given(st.integers(-5, 9))
def test_whole_powers_of_negative_numbers(exponent):
    x = torch.tensor([-2, -0.5, 0.7, 3])
    assert "pow" not in Rewritten(decompose_functions, lambda x: x**exponent, x).operators


def test_atan2_in_every_quadrant_and_on_the_axes():
    steps = torch.arange(-3.0, 4)
    assert (
        "atan2" not in Rewritten(decompose_functions, torch.atan2, steps[:, None], steps).operators
    )


def test_clamps():
    def clamps(x, y):
        return (
            x.clamp(-1, 1),
            x.clamp(1, -1),
            x.clamp(min=0.5),
            x.clamp(-y, y),
            x.long().clamp(0.5, 2),
        )

    assert "clamp" not in Rewritten(decompose_functions, clamps, randn(40) * 3, randn(40)).operators


def test_prelu_slopes_are_by_channel():
    slopes = randn(3)
    assert (
        "prelu"
        not in Rewritten(
            decompose_functions, lambda x: F.prelu(x, slopes), randn(2, 3, 3)
        ).operators
    )


@pytest.mark.parametrize(("peak", "kept"), [(0.02, False), (3.0, True)])
def test_the_tanh_form_of_gelu_is_spelled_out_only_where_it_shows(peak, kept):
    observed = {"gelu": (-0.02, peak)}
    result = Rewritten(decompose_functions, nn.GELU("tanh"), randn(50) * 3, observed=observed)
    assert ("gelu" in result.operators) == kept
