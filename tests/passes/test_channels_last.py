import pytest
from rewriting import Rewritten
from torch import nn, randn

from qnn_export.graph import nodes
from qnn_export.passes.channels_last import channels_last


@pytest.mark.parametrize(
    ("make", "operator"),
    [
        (lambda: nn.Conv2d(4, 6, (3, 2), (1, 2), (1, 0), groups=2), "conv2d"),
        (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), "max_pool2d"),
        (lambda: nn.AvgPool2d((2, 3)), "avg_pool2d"),
    ],
)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_the_channels_are_last(make, operator, batch):
    result = Rewritten(channels_last, make(), randn(*batch, 4, 7, 8))
    (node,) = result.named(operator)
    assert node.target.namespace == "htp"
    assert nodes.shape(node.args[0])[1:] == (7, 8, 4)


def test_pooling_whose_indices_are_used_is_left_alone():
    result = Rewritten(channels_last, nn.MaxPool2d(2, return_indices=True), randn(1, 2, 4, 4))
    assert "permute" not in result.operators
