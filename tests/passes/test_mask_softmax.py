import pytest
import torch
from rewriting import Rewritten
from torch import rand, randn

from qnn_export.passes.fold_constants import fold_constants
from qnn_export.passes.mask_softmax import mask_softmax


@pytest.mark.parametrize("fill", [-torch.inf, torch.finfo(torch.float32).min, -1e4])
def test_the_fill_follows_the_scores(fill):
    def masked(x, keep):
        return torch.where(keep, x, fill).softmax(-1)

    keep = torch.ones(6, 6, dtype=torch.bool).tril()
    result = Rewritten(mask_softmax, masked, randn(2, 6, 6), keep, after=[fold_constants])
    assert result.operators["amin"] == 1
    result.check(randn(2, 6, 6) * 50 - 300, keep)


def test_a_mild_fill_is_part_of_the_result():
    def masked(x, keep):
        return torch.where(keep, x, -2.0).softmax(-1)

    result = Rewritten(mask_softmax, masked, randn(6), rand(6) > 0.5, after=[fold_constants])
    assert "amin" not in result.operators
