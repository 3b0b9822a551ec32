import pytest
import torch
from rewriting import Rewritten

from qnn_export.passes.decompose_scans import decompose_scans


@pytest.mark.parametrize("shape", [(), (1, 3), (8, 2), (2, 5, 3)])
def test_products_and_extremes_with_ties(shape):
    def scans(x):
        axis = -2 if shape else 0
        return x.cumprod(axis), *x.cummax(axis), *x.cummin(axis)

    result = Rewritten(decompose_scans, scans, torch.randint(-2, 3, shape).float())
    assert not {"cumprod", "cummax", "cummin"} & set(result.operators)
