import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import nn, randn

from qnn_export.graph import nodes
from qnn_export.passes.linear_to_conv import linear_to_conv


@seeded
@given(rows=st.lists(st.integers(1, 8), max_size=3), bias=st.booleans())
def test_any_number_of_rows_becomes_one_image(rows, bias):
    result = Rewritten(linear_to_conv, nn.Linear(6, 4, bias), randn(*rows, 6))
    (convolution,) = result.named("conv1x1")
    assert len(nodes.shape(convolution)) == 4
    assert "linear" not in result.operators


def test_tokens_are_laid_out_eight_high():
    result = Rewritten(linear_to_conv, nn.Linear(6, 4), randn(1, 128, 6))
    assert nodes.shape(result.named("conv1x1")[0]) == (1, 8, 16, 4)


def test_a_computed_weight_is_left_alone():
    assert Rewritten(linear_to_conv, F.linear, randn(3, 6), randn(4, 6)).operators == {"linear": 1}
