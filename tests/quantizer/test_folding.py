"""Rotation and balancing change the weights and never what the block computes."""

import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qnn_export.graph.execute import run
from qnn_export.models.block import ALL_BIASES, Block, BlockShape
from qnn_export.pipeline.templates import Template
from qnn_export.quantizer.balance import balance
from qnn_export.quantizer.rotation import fold_rotation, rotate_rows, rotation

quick = settings(max_examples=8, deadline=None, derandomize=True, database=None)
SIZES = 48, 2, 1, 16, 64, 1e-6
SHAPES = {
    "decoder": BlockShape(*SIZES, "silu", ("query", "key", "value"), cached=True),
    "qk_norm": BlockShape(*SIZES, "silu", qk_norm=True, cached=True),
    "tower": BlockShape(*SIZES, "gelu", ALL_BIASES, gated=False, layer_norm=True),
}


@functools.cache
def captured(kind):
    block = Block(SHAPES[kind])
    return block, Template(block, 16, 8)


def random_case(kind, seed):
    block, template = captured(kind)
    torch.manual_seed(seed)
    for name, weight in block.named_parameters():
        weight.data.normal_(float("norm" in name), 0 if "centres" in name else 0.2)
    inputs = block.examples(16, 8)
    inputs[0].normal_()
    inputs[1][..., -16:] = True
    angles = torch.rand_like(inputs[2]) * torch.logspace(1, -3, 8)
    inputs[2:4] = angles.cos(), angles.sin()
    return block, template, inputs


def weights_of(block, template):
    return {
        k.replace(".", "/"): v.clone() for k, v in block.state_dict().items()
    } | template.constants


@settings(quick, max_examples=30)
@given(st.integers(1, 300))
def test_a_rotation_is_orthogonal_and_keeps_the_mean(width):
    matrix = rotation(width, torch.device("cpu"))
    torch.testing.assert_close(matrix @ matrix.T, torch.eye(width), atol=1e-5, rtol=0)
    torch.testing.assert_close(matrix.sum(1), torch.ones(width), atol=1e-4, rtol=0)


def test_a_rotation_spreads_one_huge_channel():
    assert rotate_rows(torch.eye(1536)).abs().max() < 0.05


@pytest.mark.parametrize("kind", SHAPES)
@quick
@given(seed=st.integers(0, 2**31))
def test_the_folded_graph_computes_the_eager_block(kind, seed):
    block, template, inputs = random_case(kind, seed)
    wanted, weights = block(*inputs)[0].detach(), weights_of(block, template)
    turned = [rotate_rows(inputs[0]), *inputs[1:]]
    fold_rotation(block, weights, 48)
    balance(block, template.graph, weights, [turned], careful=True)
    actual = run(template.graph, weights, turned)[0]
    torch.testing.assert_close(actual, rotate_rows(wanted), atol=1e-3, rtol=1e-3)


def test_a_huge_key_bias_leaves_the_cache_and_a_huge_channel_stays_within_fp16():
    block, template, inputs = random_case("decoder", 0)
    block.attention.key.bias.data[7] = 800
    block.mlp.up.weight.data[3] *= 1e6
    weights, peaks = weights_of(block, template), {}
    balance(block, template.graph, weights, [inputs], careful=True)
    keys = run(template.graph, weights, inputs, lambda node, x: peaks.update({node: x}))[1]
    assert keys.abs().max() < 8 * keys.abs().median()
    hidden = [x for x in peaks.values() if x.shape[-1] == 64]
    assert hidden[-1].abs().max() < 5000
