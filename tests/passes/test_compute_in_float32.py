import pytest
import torch
from rewriting import Rewritten
from torch import nn, randn

from qnn_export.graph import nodes
from qnn_export.graph.capture import capture
from qnn_export.graph.execute import run
from qnn_export.graph.rewrite import constants
from qnn_export.passes import run_passes
from qnn_export.passes.compute_in_float32 import compute_in_float32


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_every_float_is_single(dtype):
    layer, x = nn.Linear(4, 4).to(dtype), randn(2, 4).to(dtype)
    module = run_passes(capture(layer, (x,)), [compute_in_float32])
    assert {nodes.dtype(node) for node in list(module.graph.nodes)[:-1]} == {torch.float32}
    (actual,) = run(module.graph, constants(module), [x.float()])
    torch.testing.assert_close(actual, layer.float()(x.float()))


def test_a_cast_inside_the_module_is_single_too():
    result = Rewritten(
        compute_in_float32,
        lambda x, i: (x.double().sin().float(), i.int()),
        randn(4),
        torch.arange(4),
    )
    assert {nodes.dtype(node) for node in result.calls} == {torch.float32, torch.int32}
