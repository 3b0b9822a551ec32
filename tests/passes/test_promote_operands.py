import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded

from qnn_export.graph import nodes
from qnn_export.passes.lift_scalars import lift_scalars
from qnn_export.passes.promote_operands import promote_operands

TYPES = st.sampled_from([torch.bool, torch.int32, torch.int64, torch.float32])
FUNCTIONS = [
    torch.maximum,
    torch.logical_and,
    torch.mul,
    torch.add,
    torch.ne,
    lambda x, y: torch.cat([x, y]),
]


@settings(seeded, max_examples=30)
@given(st.sampled_from(FUNCTIONS), TYPES, TYPES)
def test_operands_have_one_type(function, first, second):
    x, y = torch.tensor([-2, 0, 0, 3]).to(first), torch.tensor([0, 0, 1, -1]).to(second)
    last = Rewritten(promote_operands, function, x, y, after=[lift_scalars]).calls[-1]
    assert len({nodes.dtype(operand) for operand in last.all_input_nodes}) == 1


def test_truth_is_a_comparison_with_zero():
    assert Rewritten(
        promote_operands, lambda x: x.bool(), torch.tensor([-0.1, 0, 2])
    ).operators == {"ne": 1}


def test_functions_of_integers():
    result = Rewritten(
        promote_operands,
        lambda i: (-i, i.sign(), i.relu(), i.floor(), i.sin()),
        torch.arange(-3, 4),
    )
    assert not {"neg", "sign", "relu", "floor"} & set(result.operators)
    assert nodes.is_float(result.named("sin")[0].args[0])
