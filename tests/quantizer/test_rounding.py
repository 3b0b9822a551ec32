"""Grids, rounding to nearest and rounding with feedback, against their definitions."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qnn_export.bundle.manifest import PartSummary
from qnn_export.bundle.parts import load_part, save_part
from qnn_export.quantizer.encodings import Encodings
from qnn_export.quantizer.gptq import Hessian, round_with_feedback
from qnn_export.quantizer.grid import Grid
from qnn_export.quantizer.simulation import Quantized
from qnn_export.quantizer.weights import WEIGHT_FORMATS, round_to_nearest

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**31)
four_bits = st.sampled_from(["int4", "lpbq16", "lpbq32"]).map(WEIGHT_FORMATS.get)


def correlated(tokens, width):
    return torch.randn(tokens, 16) @ torch.randn(16, width) + 0.5 * torch.randn(tokens, width)


@quick
@given(st.floats(-1e4, 1e4), st.floats(1e-6, 1e4), st.sampled_from([8, 16]), st.booleans())
def test_a_grid_holds_zero_and_its_range_to_half_a_step(low, span, bits, symmetric):
    grid = Grid.covering(low, low + span, bits, symmetric)
    values = torch.linspace(low, low + span, 101)
    assert grid.snap(torch.zeros(1)).item() == 0
    assert (grid.snap(values) - values).abs().max() <= 0.52 * grid.scale
    assert torch.equal(grid.decode(grid.encode(values)), grid.snap(values))


@quick
@given(seeds, four_bits, st.integers(1, 9), st.floats(-6, 3))
def test_feedback_stays_on_the_device_grid(seed, format, outputs, magnitude):
    torch.manual_seed(seed)
    weight = torch.randn(outputs, 128) * 10**magnitude
    weight[0, :64] = 0
    rounded = round_with_feedback(weight, format, Hessian(correlated(200, 128)))
    assert rounded.format == format
    assert rounded.levels.min() >= -8 and rounded.levels.max() <= 7
    multipliers = rounded.multipliers if format.block else torch.ones(outputs, 1)
    assert multipliers.min() >= 1 and multipliers.max() <= 16
    steps = rounded.scales[:, None] * multipliers.repeat_interleave(format.block or 128, 1)
    torch.testing.assert_close(rounded.dequantize(), steps * rounded.levels, rtol=1e-6, atol=0)


@quick
@given(seeds, four_bits)
def test_feedback_halves_the_error_of_nearest_on_unseen_inputs(seed, format):
    torch.manual_seed(seed)
    seen, unseen = correlated(2000, 192).chunk(2)
    weight = torch.randn(32, 192)

    def error(rounded):
        return (unseen @ (rounded.dequantize() - weight).T).square().mean()

    careful = round_with_feedback(weight, format, Hessian(seen))
    assert error(careful) < 0.5 * error(round_to_nearest(weight, format))
    assert careful.levels.min() == -8


@quick
@given(seeds, four_bits)
def test_feedback_does_no_harm_with_fewer_tokens_than_inputs(seed, format):
    """As in a 2B model's `down`. These inputs have no correlation but what chance gives."""
    torch.manual_seed(seed)
    weight = torch.randn(64, 256)
    careful = round_with_feedback(weight, format, Hessian(torch.randn(230, 256)))
    errors = [(w.dequantize() - weight).norm() for w in (careful, round_to_nearest(weight, format))]
    assert errors[0] < 1.03 * errors[1]


@quick
@given(seeds, st.integers(1, 700))
def test_the_hessian_solves_its_damped_system(seed, width):
    torch.manual_seed(seed)
    inputs, right = torch.randn(50, width), torch.randn(3, width)
    gram = inputs.T @ inputs
    energy = gram.diagonal().mul_(1 + 2 * width / 50)
    damped = gram + 0.01 * energy.mean() * torch.eye(width)
    torch.testing.assert_close(Hessian(inputs).solve(right) @ damped, right, atol=5e-3, rtol=0)


@pytest.mark.parametrize("name", ["int4", "lpbq32"])
def test_zero_weights_and_silent_inputs_round_to_zero(name):
    hessian = Hessian(torch.zeros(10, 64))
    rounded = round_with_feedback(torch.zeros(4, 64), WEIGHT_FORMATS[name], hessian)
    assert (rounded.scales > 0).all() and not rounded.dequantize().any()


@pytest.mark.parametrize(("width", "held"), [(96, "lpbq32"), (48, "lpbq16"), (3420, "int8")])
def test_a_width_that_the_block_does_not_divide_gets_a_finer_format(width, held):
    assert str(WEIGHT_FORMATS["lpbq32"].fitted(torch.Size([8, width]))) == held


@pytest.mark.parametrize(
    ("name", "shape"), [("int4", (3, 5)), ("lpbq16", (7, 32)), ("int8", (2, 9))]
)
def test_a_stored_weight_comes_back_the_same(tmp_path, name, shape):
    weight = round_to_nearest(torch.randn(shape), WEIGHT_FORMATS[name])
    wires = {"inputs": [], "outputs": [], "formats": {}, "widened": []}
    summary = PartSummary(
        name="a", structure="a", weight_bytes=0, own_error=0, total_error=0, **wires
    )
    save_part(tmp_path / "part", Quantized({"w": weight}, Encodings()), summary)
    assert torch.equal(
        load_part(tmp_path / "part").constants["w"].dequantize(), weight.dequantize()
    )
