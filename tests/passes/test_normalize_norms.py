import pytest
import torch
import torch.nn.functional as F
from rewriting import Rewritten
from torch import nn, randn

from qnn_export.passes.normalize_norms import normalize_norms


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LayerNorm((5, 6), eps=0.5),
        lambda: nn.RMSNorm((5, 6), eps=0.5),
        lambda: nn.GroupNorm(2, 4, eps=0.5),
        lambda: nn.GroupNorm(4, 4, affine=False),
        lambda: nn.InstanceNorm2d(4, affine=True),
        lambda: nn.BatchNorm2d(4, eps=0.5),
        lambda: nn.BatchNorm2d(4, track_running_stats=False),
    ],
)
def test_only_norms_over_the_last_axis_are_left(make):
    norm = make()
    for tensor in filter(torch.is_floating_point, norm.state_dict().values()):
        tensor += torch.rand_like(tensor)
    result = Rewritten(normalize_norms, norm, randn(2, 4, 5, 6) * 2 + 1)
    norms = [node for node in result.calls if "norm" in str(node.target)]
    assert norms == result.named("layer_norm") + result.named("rms_norm")
    assert all(len(node.args[1]) == 1 for node in norms)


def test_a_computed_gain_is_applied_apart():
    result = Rewritten(
        normalize_norms, lambda x, gain: F.layer_norm(x, [6], gain), randn(3, 6), randn(6)
    )
    assert result.named("layer_norm")[0].args[2] is None
