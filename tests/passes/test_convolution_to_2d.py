from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import Rewritten, seeded
from torch import nn, randn

from qnn_export.graph import nodes
from qnn_export.passes.convolution_to_2d import convolution_to_2d

PLAIN = [nn.Conv1d, nn.Conv2d, nn.Conv3d]
TRANSPOSED = [nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d]


@settings(seeded, max_examples=30)
@given(
    axes=st.integers(1, 3),
    transposed=st.booleans(),
    kernel=st.integers(1, 3),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
    dilation=st.integers(1, 2),
    groups=st.integers(1, 2),
)
def test_one_plain_2d_convolution_is_left(axes, transposed, kernel, stride, groups, **options):
    if transposed:
        options["output_padding"] = stride - 1
    layer = (TRANSPOSED if transposed else PLAIN)[axes - 1](
        4, 6, kernel, stride, groups=groups, **options
    )
    result = Rewritten(convolution_to_2d, layer, randn(2, 4, *(5, 6, 7)[:axes]))
    (convolution,) = result.named("convolution")
    assert len(nodes.shape(convolution)) == 4
    assert convolution.args[6] is False
