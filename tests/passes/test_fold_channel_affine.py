import pytest
import torch
import torch.nn.functional as F
from rewriting import Rewritten
from torch import nn, randn

from qnn_export.passes.fold_channel_affine import fold_channel_affine
from qnn_export.passes.fold_constants import fold_constants
from qnn_export.passes.normalize_norms import normalize_norms


@pytest.mark.parametrize("bias", [False, True])
def test_a_batch_norm_vanishes(bias):
    layers = nn.Sequential(nn.Conv2d(3, 4, 3, bias=bias), nn.BatchNorm2d(4))
    for tensor in filter(torch.is_floating_point, layers[1].state_dict().values()):
        tensor += torch.rand_like(tensor)
    result = Rewritten(
        fold_channel_affine, layers, randn(1, 3, 6, 6), after=[normalize_norms, fold_constants]
    )
    assert result.operators == {"convolution": 1}


def test_a_linear_layers_channels_are_last():
    weight, gain = randn(4, 4), randn(4)
    assert Rewritten(
        fold_channel_affine, lambda x: gain * F.linear(x, weight), randn(4, 4)
    ).operators == {"linear": 1}


def test_a_scale_along_another_axis_stays():
    weight, by_column = randn(4, 3, 3, 3), randn(4)
    assert (
        "mul"
        in Rewritten(
            fold_channel_affine, lambda x: F.conv2d(x, weight) * by_column, randn(1, 3, 6, 6)
        ).operators
    )


def test_a_result_with_another_user_stays():
    weight, gain = randn(4, 4), randn(4)
    result = Rewritten(
        fold_channel_affine, lambda x: ((y := F.linear(x, weight)) * gain, y), randn(2, 4)
    )
    assert result.operators == {"linear": 1, "mul": 1}
