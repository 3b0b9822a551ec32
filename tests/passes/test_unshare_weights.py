import torch
import torch.nn.functional as F
from rewriting import Rewritten
from torch import randn

from qnn_export.passes.linear_to_conv import linear_to_conv
from qnn_export.passes.unshare_weights import unshare_weights


def test_each_layer_has_its_own_constants():
    weight, bias = randn(4, 4), randn(4)

    def tied(x, index):
        return F.linear(F.linear(x, weight, bias), weight, bias) + weight[index]

    result = Rewritten(
        unshare_weights, tied, randn(2, 4), torch.tensor([1, 3]), after=[linear_to_conv]
    )
    operands = [operand for node in result.named("conv1x1") for operand in node.args[1:]]
    assert len({operand.target for operand in operands}) == 4
    assert all(len(operand.users) == 1 for operand in operands)
