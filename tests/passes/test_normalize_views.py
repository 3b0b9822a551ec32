from hypothesis import given
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import randn

from qnn_export.graph import nodes
from qnn_export.passes.normalize_views import normalize_views


@seeded
@given(
    axis=st.integers(-3, 2),
    index=st.integers(-3, 2),
    start=st.integers(-9, 1),
    step=st.integers(1, 3),
)
def test_only_reshapes_and_plain_slices_are_left(axis, index, start, step):
    def views(x):
        return x.select(axis, index).unsqueeze(-1), *x.split(2, axis), x[:, start:99:step].clone()

    result = Rewritten(normalize_views, views, randn(3, 4, 5))
    assert set(result.operators) == {"reshape", "slice"}
    for node in result.named("slice"):
        x, axis, start, stop, _ = node.args
        assert axis >= 0 and 0 <= start < stop <= nodes.shape(x)[axis]
