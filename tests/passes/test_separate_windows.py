import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import nn, rand, randn

from qnn_export.passes.separate_windows import separate_windows


def separated(what, x):
    result = Rewritten(separate_windows, what, x)
    assert not any("pool" in name or "upsample" in name for name in result.operators)
    return result


@settings(seeded, max_examples=20)
@given(
    mode=st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic", "area"]),
    target=st.sampled_from([{"size": (3, 11)}, {"scale_factor": 1.7}, {"scale_factor": (0.6, 2)}]),
    flag=st.sampled_from(["align_corners", "antialias", None]),
)
def test_resizing(mode, target, flag):
    options = {flag: True} if flag and mode.startswith("bi") else {}
    separated(lambda x: F.interpolate(x, mode=mode, **target, **options), randn(2, 3, 6, 7))


@settings(seeded, max_examples=20)
@given(
    st.integers(2, 4),
    st.integers(1, 3),
    st.integers(0, 1),
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, 5]),
)
def test_average_borders(kernel, stride, padding, ceil_mode, count_padding, divisor):
    separated(
        nn.AvgPool2d(kernel, stride, padding, ceil_mode, count_padding, divisor), randn(2, 3, 6, 7)
    )


@seeded
@given(st.integers(2, 3), st.integers(1, 3), st.integers(0, 1), st.integers(1, 2), st.booleans())
def test_maximum_borders(kernel, stride, padding, dilation, ceil_mode):
    separated(
        nn.MaxPool3d(kernel, stride, padding, dilation, ceil_mode=ceil_mode), -rand(1, 2, 5, 6, 7)
    )


def test_adaptive_maximum():
    separated(nn.AdaptiveMaxPool2d((4, 3)), randn(2, 3, 6, 7))


def test_nearest_needs_no_arithmetic():
    assert separated(nn.Upsample(scale_factor=2), randn(1, 2, 3, 4)).operators == {
        "index_select": 2
    }
