import pytest
import torch.nn.functional as F
from rewriting import Rewritten
from torch import nn, randn

from qnn_export.passes.patch_embedding_to_linear import patch_embedding_to_linear


def test_a_kernel_that_covers_its_input_is_a_linear_layer():
    result = Rewritten(
        patch_embedding_to_linear, nn.Conv3d(3, 8, (2, 4, 4), (2, 4, 4)), randn(5, 3, 2, 4, 4)
    )
    assert result.operators == {"reshape": 2, "linear": 1}


@pytest.mark.parametrize("options", [{"padding": 1}, {"groups": 2}, {"kernel_size": 2}])
def test_other_convolutions_are_left_alone(options):
    layer = nn.Conv2d(4, 8, **{"kernel_size": 4} | options)
    assert Rewritten(patch_embedding_to_linear, layer, randn(1, 4, 4, 4)).operators == {
        "convolution": 1
    }


def test_a_shared_weight_keeps_its_shape_for_the_other_user():
    weight = randn(8, 3, 4, 4)

    def both(x, y):
        return F.conv2d(x, weight), F.conv2d(y, weight)

    result = Rewritten(patch_embedding_to_linear, both, randn(1, 3, 4, 4), randn(1, 3, 6, 6))
    assert result.operators["linear"] == result.operators["convolution"] == 1
