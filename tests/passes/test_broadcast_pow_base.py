import pytest
import torch
from rewriting import Rewritten
from torch import rand, randn

from qnn_export.graph import nodes
from qnn_export.passes.broadcast_pow_base import broadcast_pow_base
from qnn_export.passes.lift_scalars import lift_scalars


@pytest.mark.parametrize("base", [lambda: 3.0, lambda: torch.tensor([2.5])])
def test_a_constant_base_takes_the_results_shape(base):
    base = base()
    result = Rewritten(broadcast_pow_base, lambda x: base**x, randn(4, 5), after=[lift_scalars])
    assert nodes.shape(result.named("pow")[0].args[0]) == (4, 5)


def test_an_input_base_is_expanded_only_for_the_power():
    result = Rewritten(broadcast_pow_base, lambda b, x: (b**x, b + 1), rand(1) + 1, randn(4, 5))
    assert nodes.shape(result.named("pow")[0].args[0]) == (4, 5)
    assert nodes.shape(result.named("add")[0]) == (1,)


def test_a_full_base_is_left_alone():
    assert Rewritten(broadcast_pow_base, torch.pow, rand(4) + 1, randn(1)).operators == {"pow": 1}
