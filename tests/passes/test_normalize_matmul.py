import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import randn

from qnn_export.graph import nodes
from qnn_export.passes.normalize_matmul import normalize_matmul


@settings(seeded, max_examples=20)
@given(
    st.lists(st.tuples(st.integers(2, 3), st.booleans(), st.booleans()), max_size=4),
    st.integers(0, 2),
)
def test_batches_broadcast_simply_within_rank_4(axes, dropped):
    first = [size if wide else 1 for size, wide, _ in axes]
    second = [size if wide else 1 for size, _, wide in axes][dropped:]
    result = Rewritten(normalize_matmul, torch.matmul, randn(*first, 3, 4), randn(*second, 4, 5))
    (product,) = result.named("matmul")
    batch = nodes.shape(product)[:-2]
    assert len(batch) <= 2
    assert all(nodes.shape(x)[:-2] in (batch, (1,) * len(batch)) for x in product.args)


@pytest.mark.parametrize("shapes", [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,))])
def test_vectors_become_matrices(shapes):
    result = Rewritten(normalize_matmul, torch.matmul, *map(randn, shapes))
    assert all(len(nodes.shape(x)) >= 2 for x in result.named("matmul")[0].args)


def test_a_constant_matrix_is_a_linear_layer():
    bias, weight = randn(5), randn(4, 5)
    result = Rewritten(
        normalize_matmul, lambda x: torch.addmm(bias, x, weight, beta=0.5, alpha=2), randn(3, 4)
    )
    assert result.operators == {"linear": 1, "mul": 2, "add": 1}


def test_a_computed_weight_is_a_matmul():
    assert (
        "matmul"
        in Rewritten(normalize_matmul, F.linear, randn(2, 3, 4), randn(5, 4), randn(5)).operators
    )
