import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import nn, randn

from qnn_export.graph import nodes
from qnn_export.passes.normalize_indexing import normalize_indexing


@settings(seeded, max_examples=15)
@given(st.lists(st.booleans(), min_size=4, max_size=4).filter(any))
def test_any_axes_with_negative_indices_that_the_example_lacks(indexed):
    def look_up(x, *indices):
        given = iter(indices)
        return x[tuple(next(given) if used else slice(None) for used in indexed)]

    x, shapes = randn(3, 4, 5, 6), [(2, 1), (3,), (2, 3), (1,)][: sum(indexed)]
    result = Rewritten(
        normalize_indexing, look_up, x, *(torch.randint(3, shape) for shape in shapes)
    )
    assert result.operators["index_select"] == 1 and "index" not in result.operators
    result.check(x, *(torch.randint(-3, 0, shape) for shape in shapes))


def test_constant_negative_indices_cost_nothing():
    index = torch.tensor([-1, 2])
    assert (
        "where" not in Rewritten(normalize_indexing, lambda x: x[:, index], randn(3, 4)).operators
    )


def test_an_embedding_is_a_look_up():
    assert (
        "index_select"
        in Rewritten(normalize_indexing, nn.Embedding(9, 4), torch.randint(9, (2, 3))).operators
    )


def test_a_gathers_source_is_cut_to_its_index():
    result = Rewritten(
        normalize_indexing, lambda x, i: x.gather(-1, i), randn(5, 6), torch.randint(6, (3, 9))
    )
    assert nodes.shape(result.named("gather")[0].args[0]) == (3, 6)
