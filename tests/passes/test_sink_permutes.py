import torch
import torch.nn.functional as F
from rewriting import Rewritten
from torch import randn

from qnn_export.graph import nodes
from qnn_export.passes.channels_last import channels_last
from qnn_export.passes.normalize_views import normalize_views
from qnn_export.passes.sink_permutes import sink_permutes


def sunk(function, *inputs):
    return Rewritten(sink_permutes, function, *inputs, after=[normalize_views, channels_last])


def transposes(result):
    return sum(
        sum(n > 1 for n in nodes.shape(node)) > 1 and not nodes.is_constant(node.args[0])
        for node in result.named("permute")
    )


def test_a_network_changes_layout_only_at_its_ends():
    weight, wide, by_column = randn(4, 4, 1, 1), randn(4, 6, 1, 1), randn(4)

    def network(x):
        y = F.conv2d(x, weight).relu()
        y = y + F.conv2d(y * y.mean((2, 3), keepdim=True).sigmoid(), weight) * by_column
        return F.conv2d(F.max_pool2d(torch.cat([y, y[:, 1:3]], 1), 2), wide)

    assert transposes(sunk(network, randn(1, 4, 4, 4))) == 2


def test_an_operand_in_the_other_layout_stops_it():
    weight = randn(4, 4, 1, 1)
    result = sunk(lambda x, y: y - F.conv2d(x, weight), randn(1, 4, 4, 4), randn(4, 4))
    assert transposes(result) == 2


def test_permutes_merge():
    assert sunk(lambda x: x.permute(2, 0, -2).permute(0, 2, 1), randn(2, 3, 4)).operators == {
        "permute": 1
    }
