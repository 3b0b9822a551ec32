import pytest
import torch
from rewriting import Rewritten
from torch import randn

from qnn_export.passes.fuse_rms_norm import fuse_rms_norm


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.5),
        lambda x: torch.rsqrt((x * x).mean(1, keepdim=True)) * x,
        lambda x: x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt(),
    ],
)
def test_each_spelling_is_fused(norm):
    assert Rewritten(fuse_rms_norm, norm, randn(3, 8)).operators == {"rms_norm": 1}


@pytest.mark.parametrize(
    "other",
    [
        lambda x, y: x * torch.rsqrt(x.pow(2).mean(0, keepdim=True) + 0.5),
        lambda x, y: x * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 0.5),
        lambda x, y: x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 0.5),
        lambda x, y: x * torch.rsqrt(x.pow(2).mean(-1) + 0.5),
    ],
)
def test_look_alikes_are_not(other):
    assert "rms_norm" not in Rewritten(fuse_rms_norm, other, *randn(2, 8, 8)).operators
