from rewriting import Rewritten
from torch import randn

from qnn_export.passes.merge_reshapes import merge_reshapes
from qnn_export.passes.normalize_views import normalize_views


def test_a_run_becomes_one():
    result = Rewritten(
        merge_reshapes, lambda x: x.view(6, 4)[None].view(2, 12), randn(24), after=[normalize_views]
    )
    assert result.operators == {"reshape": 1}


def test_a_shape_that_is_also_used_stays():
    def both(x):
        return (middle := x.view(6, 4)).sum(0), middle.view(2, 12)

    result = Rewritten(merge_reshapes, both, randn(24), after=[normalize_views])
    assert [node.args[0].op for node in result.named("reshape")] == ["placeholder"] * 2
