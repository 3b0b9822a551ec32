import operator

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import randn

from qnn_export.graph import nodes
from qnn_export.passes.lift_scalars import lift_scalars

OPERATORS = [operator.add, operator.sub, operator.mul, operator.ge, operator.eq, operator.lt]


@settings(seeded, max_examples=30)
@given(
    function=st.sampled_from([*OPERATORS, operator.truediv]),
    dtype=st.sampled_from([torch.float32, torch.int32, torch.int64]),
    number=st.sampled_from([2, -3, 1.5, -0.25]),
    number_first=st.booleans(),
)
def test_operands_are_tensors_of_one_type(function, dtype, number, number_first):
    def apply(x):
        return function(number, x) if number_first else function(x, number)

    result = Rewritten(lift_scalars, apply, torch.tensor([-3, -1, 1, 2, 5], dtype=dtype))
    first, second = result.calls[-1].args
    assert nodes.dtype(first) == nodes.dtype(second)


def test_alpha_becomes_a_product():
    result = Rewritten(lift_scalars, lambda x, y: torch.sub(x, y, alpha=3), *randn(2, 4))
    assert result.operators == {"mul": 1, "sub": 1}
    assert not result.named("sub")[0].kwargs


def test_a_number_beyond_the_tensors_type_is_not_an_error():
    Rewritten(lift_scalars, lambda x: x.clamp(max=0) > -1e300, randn(4))
