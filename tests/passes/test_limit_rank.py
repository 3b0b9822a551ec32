import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import randn

from qnn_export.graph import nodes
from qnn_export.passes.lift_scalars import lift_scalars
from qnn_export.passes.limit_rank import limit_rank
from qnn_export.passes.normalize_views import normalize_views

SHAPES = st.lists(st.integers(1, 3), min_size=5, max_size=8).map(tuple)


def limited(function, *inputs):
    """`Rewritten` has already checked the values, shapes and types."""
    result = Rewritten(limit_rank, function, *inputs, after=[normalize_views, lift_scalars])
    for node in result.calls:
        if node not in result.named("reshape"):
            assert all(len(nodes.shape(x)) <= 4 for x in (node, *node.all_input_nodes)), node
    return result


def axes(shape):
    return st.integers(-len(shape), len(shape) - 1)


def with_ones(data, shape):
    kept = data.draw(st.lists(st.booleans(), min_size=len(shape), max_size=len(shape)))
    return tuple(size if keep else 1 for size, keep in zip(shape, kept, strict=True))


@seeded
@given(SHAPES, st.data())
def test_reshape(shape, data):
    other = data.draw(st.permutations(shape))
    limited(lambda x: (x + 1).reshape(other).sin(), randn(shape))


@settings(seeded, max_examples=25)
@given(SHAPES, st.data())
def test_permute(shape, data):
    order = data.draw(st.permutations(range(len(shape))))
    limited(lambda x: x.permute([axis - len(shape) * (axis % 2) for axis in order]), randn(shape))


def test_a_permute_in_which_nothing_merges():
    limited(lambda x: x.permute(6, 4, 2, 0, 5, 3, 1), randn(2, 3, 2, 3, 2, 3, 2))


@seeded
@given(SHAPES, st.data())
def test_expand(shape, data):
    limited(lambda x: x.expand(2, *shape), randn(with_ones(data, shape)))


@seeded
@given(SHAPES, st.data())
def test_tile(shape, data):
    times = data.draw(st.lists(st.integers(1, 2), min_size=1, max_size=8))
    limited(lambda x: x.tile(times), randn(shape))


@seeded
@given(SHAPES, st.data())
def test_slice(shape, data):
    axis, step = data.draw(axes(shape)), data.draw(st.integers(1, 2))
    start = data.draw(st.integers(-shape[axis], shape[axis] - 1))
    limited(lambda x: torch.ops.aten.slice(x, axis, start, None, step), randn(shape))


@seeded
@given(SHAPES, st.data())
def test_cat_with_a_constant(shape, data):
    axis = data.draw(axes(shape))
    constant = randn(shape).narrow(axis, 0, 1).clone()
    limited(lambda x: torch.cat([constant, x, x], axis), randn(shape))


@seeded
@given(SHAPES, st.data())
def test_softmax_and_cumsum(shape, data):
    axis = data.draw(axes(shape))
    limited(lambda x: (x.softmax(axis), x.cumsum(axis)), randn(shape))


@seeded
@given(SHAPES, st.data(), st.booleans())
def test_argmax(shape, data, keep):
    axis = data.draw(st.none() | axes(shape))
    limited(lambda x: x.argmax(axis, keep), randn(shape))


@settings(seeded, max_examples=25)
@given(SHAPES, st.data(), st.booleans(), st.sampled_from([torch.sum, torch.mean, torch.amax]))
def test_reductions(shape, data, keep, function):
    over = data.draw(st.lists(axes(shape), min_size=1, unique_by=lambda axis: axis % len(shape)))
    limited(lambda x: function(x, over, keep), randn(shape))


def test_a_reduction_over_every_other_axis():
    limited(lambda x: x.mean((0, 2, -1)), randn(2, 3, 2, 3, 2))


@settings(seeded, max_examples=20)
@given(SHAPES, st.data())
def test_broadcasting_with_a_constant_of_lower_rank(shape, data):
    constant = randn(with_ones(data, shape)[data.draw(st.integers(0, len(shape))) :])
    limited(
        lambda x, y: (constant - x) * y,
        randn(with_ones(data, shape)),
        randn(with_ones(data, shape)),
    )


def test_broadcasting_on_alternate_axes():
    limited(torch.mul, randn(2, 1, 2, 1, 2, 1), randn(3, 1, 3, 1, 4))


def test_rank_0_gets_an_axis():
    result = limited(lambda x: (x.softmax(0), x.argmax(-1), x.cumsum(0), x.sum(0)), randn(()))
    assert all(nodes.shape(n) for n in result.calls if n not in result.named("reshape"))
