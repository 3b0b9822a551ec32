import torch
from rewriting import Rewritten
from torch import randn

from qnn_export.graph import nodes
from qnn_export.passes.fold_shapes import fold_shapes


def test_a_fill_does_not_read_its_template():
    assert Rewritten(fold_shapes, lambda x: torch.ones_like(x.exp()) + x, randn(4)).operators == {
        "add": 1
    }


def test_no_operator_sees_an_empty_tensor():
    def empties(x):
        return torch.cat([x[:, :0].sin(), x], 1), x[:0].sum(0) + x

    result = Rewritten(fold_shapes, empties, randn(3, 4))
    assert result.operators == {"cat": 1, "add": 1}
    assert all(0 not in nodes.shape(x) for node in result.calls for x in node.all_input_nodes)
