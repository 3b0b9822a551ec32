"""Operators in the HTP's own layout, and the groups of operators that stages treat alike."""

import torch
import torch.nn.functional as F

aten = torch.ops.aten
_library = torch.library.Library("htp", "DEF")


def _conv2d(
    x: torch.Tensor,  # [batch, height, width, channels]
    weight: torch.Tensor,  # as PyTorch has it: [outputs, inputs / groups, height, width]
    bias: torch.Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> torch.Tensor:
    result = F.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, padding, dilation, groups)
    return result.permute(0, 2, 3, 1)


_library.define(
    "conv2d(Tensor x, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation,"
    " int groups) -> Tensor"
)
_library.impl("conv2d", _conv2d, "CompositeImplicitAutograd")
# A 1x1 convolution that keeps a linear layer's [outputs, inputs] weight.
_library.define("conv1x1(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
_library.impl("conv1x1", F.linear, "CompositeImplicitAutograd")

conv2d = torch.ops.htp.conv2d.default
conv1x1 = torch.ops.htp.conv1x1.default

# Their arguments start with (x, weight, bias), and the weight's first axis is its outputs.
WEIGHTED = {conv2d, conv1x1}

# Every value of the result is a value of the first argument, so both have one encoding.
MOVES_DATA = {
    aten.reshape.default,
    aten.permute.default,
    aten.slice.Tensor,
    aten.expand.default,
    aten.repeat.default,
    aten.amin.default,
    aten.amax.default,
}
