import torch
from hypothesis import given
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import rand, randn

from qnn_export.passes.scatter_to_gather import scatter_to_gather


def gathered(function, *inputs):
    result = Rewritten(scatter_to_gather, function, *inputs)
    assert not {"index_put", "scatter", "scatter_add"} & set(result.operators)
    return result


@seeded
@given(axes=st.sampled_from([(0,), (1,), (0, 1), (0, 2), (1, 2)]), accumulate=st.booleans())
def test_index_put_with_negative_indices(axes, accumulate):
    def put(x, index, new):
        indices = [index if axis in axes else None for axis in range(max(axes) + 1)]
        return torch.ops.aten.index_put(x, indices, new, accumulate)

    x, index = randn(4, 5, 6), torch.tensor([2, 0])
    new = torch.randn_like(x[tuple(index if axis in axes else slice(None) for axis in range(3))])
    gathered(put, x, index, new).check(x, torch.tensor([-1, -4]), new)


@seeded
@given(
    axis=st.integers(-3, 2),
    method=st.sampled_from(["scatter", "scatter_add"]),
    shape=st.tuples(*[st.integers(1, 4)] * 3),
)
def test_scatter_with_a_smaller_index_that_repeats(axis, method, shape):
    inputs = randn(4, 4, 4), torch.randint(4, shape), randn(5, 5, 5)
    gathered(lambda x, index, new: getattr(x, method)(axis, index, new), *inputs)


def test_assignment_by_mask_is_a_choice():
    def put(x, mask):
        x = x.clone()
        x[mask] = 3.0
        return x

    assert gathered(put, randn(4, 5), rand(4) > 0.5).operators["where"] == 1
