import torch
from rewriting import Rewritten
from torch import randn

from qnn_export.passes.fold_constants import fold_constants


def test_only_what_reads_an_input_is_left():
    table = randn(4, 6)
    result = Rewritten(
        fold_constants, lambda x: x + (table.T * 2).sin() + torch.arange(4), randn(6, 4)
    )
    assert result.operators == {"add": 2}


def test_an_operator_with_several_results_is_folded():
    table = randn(4, 6)
    result = Rewritten(
        fold_constants, lambda x: x * table.max(1).values + table.max(1).indices, randn(4)
    )
    assert result.operators == {"mul": 1, "add": 1}


def test_random_numbers_are_not_frozen():
    assert "rand" in Rewritten(fold_constants, lambda x: x + torch.rand(4) * 0, randn(4)).operators
