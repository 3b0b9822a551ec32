import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import randn

from qnn_export.passes.normalize_movement import normalize_movement
from qnn_export.passes.normalize_views import normalize_views


def moved(function, *inputs):
    result = Rewritten(normalize_movement, function, *inputs, after=[normalize_views])
    assert set(result.operators) <= {"reshape", "slice", "cat", "index_select", "expand"}
    return result


@settings(seeded, max_examples=20)
@given(amounts=st.lists(st.integers(-2, 3), min_size=4, max_size=4), integers=st.booleans())
def test_padding_of_either_sign(amounts, integers):
    x = torch.randint(9, (2, 5, 6)) if integers else randn(2, 5, 6)
    moved(lambda x: F.pad(x, amounts, value=-7), x)


@seeded
@given(start=st.integers(-6, 2), stop=st.sampled_from([None, -1, 4, 99]), step=st.integers(1, 3))
def test_assignment_to_a_slice(start, stop, step):
    x = randn(3, 6)
    moved(lambda x, y: x.slice_scatter(y, 1, start, stop, step), x, x[:, start:stop:step] * 9)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.flip(0, -1),
        lambda x: x.diagonal(-1, 0, 2),
        lambda x: x.as_strided((2, 3), (5, 2), 1),
    ],
)
def test_fixed_rearrangements_are_look_ups(function):
    assert moved(function, randn(3, 4, 5)).operators["index_select"]
