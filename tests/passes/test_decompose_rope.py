import torch
from hypothesis import given
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import randn

from qnn_export.graph import nodes
from qnn_export.passes.decompose_rope import decompose_rope
from qnn_export.passes.normalize_views import normalize_views


def rope(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


@seeded
@given(heads=st.integers(1, 3), tokens=st.integers(1, 5), half=st.integers(1, 6))
def test_products_are_half_width(heads, tokens, half):
    inputs = randn(tokens, heads, 2 * half), randn(tokens, 1, 2 * half), randn(tokens, 1, 2 * half)
    result = Rewritten(decompose_rope, rope, *inputs, after=[normalize_views])
    assert "neg" not in result.operators
    assert [nodes.shape(node)[-1] for node in result.named("mul")] == [half] * 4


def test_doubled_tables_are_never_built():
    def doubled(x, cos, sin):
        return rope(x, torch.cat([cos, cos], -1), torch.cat([sin, sin], -1))

    inputs = randn(3, 8), randn(3, 4), randn(3, 4)
    assert (
        Rewritten(decompose_rope, doubled, *inputs, after=[normalize_views]).operators["cat"] == 1
    )


def test_unequal_parts_are_not_rope():
    def skewed(x, cos, sin):
        return x * cos + torch.cat([-x[..., 3:], x[..., :3]], -1) * sin

    result = Rewritten(decompose_rope, skewed, *randn(3, 2, 8), after=[normalize_views])
    assert result.operators["neg"] == 1
