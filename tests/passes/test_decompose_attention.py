import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import randn

from qnn_export.passes.decompose_attention import decompose_attention
from qnn_export.passes.mask_softmax import mask_softmax


def decomposed(function, *inputs):
    result = Rewritten(decompose_attention, function, *inputs)
    assert result.operators["matmul"] == 2 and result.operators["_softmax"] == 1
    return result


@seeded
@given(
    causal=st.booleans(),
    shared=st.sampled_from([1, 2, 4]),
    keys=st.integers(2, 7),
    scale=st.sampled_from([None, 0.3]),
)
def test_flags(causal, shared, keys, scale):
    def attend(*x):
        return F.scaled_dot_product_attention(*x, is_causal=causal, scale=scale, enable_gqa=True)

    decomposed(attend, randn(2, 4, 5, 8), randn(2, shared, keys, 8), randn(2, shared, keys, 3))


def test_a_query_that_sees_nothing_gives_zeros_whatever_the_example_was():
    heads, everything = randn(3, 1, 2, 4, 8), torch.ones(4, 4, dtype=torch.bool)
    result = decomposed(F.scaled_dot_product_attention, *heads, everything)
    result = Rewritten(mask_softmax, result.eager, *heads, everything, after=[decompose_attention])
    result.check(*heads, everything.tril(-1))


def test_an_additive_mask_keeps_its_bias():
    heads, mask = randn(3, 1, 2, 4, 8), randn(4, 4)
    result = decomposed(F.scaled_dot_product_attention, *heads, mask)
    result.check(*heads, mask + torch.full((4, 4), -torch.inf).triu(1))
