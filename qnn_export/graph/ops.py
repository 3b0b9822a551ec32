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


def _max_pool2d(
    x: torch.Tensor, kernel: list[int], stride: list[int], padding: list[int], ceil_mode: bool
) -> torch.Tensor:
    result = F.max_pool2d(x.permute(0, 3, 1, 2), kernel, stride, padding, 1, ceil_mode)
    return result.permute(0, 2, 3, 1)


def _avg_pool2d(x: torch.Tensor, kernel: list[int], stride: list[int]) -> torch.Tensor:
    return F.avg_pool2d(x.permute(0, 3, 1, 2), kernel, stride).permute(0, 2, 3, 1)


_library.define(
    "max_pool2d(Tensor x, int[] kernel, int[] stride, int[] padding, bool ceil_mode) -> Tensor"
)
_library.impl("max_pool2d", _max_pool2d, "CompositeImplicitAutograd")
_library.define("avg_pool2d(Tensor x, int[] kernel, int[] stride) -> Tensor")
_library.impl("avg_pool2d", _avg_pool2d, "CompositeImplicitAutograd")
# Where the k largest values of the last axis are, largest first.
_library.define("top_indices(Tensor x, int k) -> Tensor")
_library.impl("top_indices", lambda x, k: x.topk(k).indices, "CompositeImplicitAutograd")

max_pool2d = torch.ops.htp.max_pool2d.default
avg_pool2d = torch.ops.htp.avg_pool2d.default
top_indices = torch.ops.htp.top_indices.default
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
    aten.index_select.default,
    aten.gather.default,
    max_pool2d,
}

COMPARISONS = {packet.Tensor for packet in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)}
ROUNDINGS = {aten.floor.default, aten.ceil.default, aten.round.default, aten.sign.default}
LOGIC = {
    packet.default
    for packet in (aten.logical_and, aten.logical_or, aten.logical_xor, aten.logical_not)
}
# Their result is a float whatever their operand is.
FLOAT_FUNCTIONS = {
    packet.default
    for packet in (
        *(aten.sqrt, aten.rsqrt, aten.exp, aten.log, aten.sin, aten.cos, aten.atan),
        *(aten.sigmoid, aten.tanh, aten.gelu),
    )
}
# Each value of the result depends on the operands' values at the same place, after broadcasting.
ELEMENTWISE = {
    *COMPARISONS,
    *ROUNDINGS,
    *LOGIC,
    *FLOAT_FUNCTIONS,
    *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor, aten.div.Tensor_mode),
    *(aten.pow.Tensor_Tensor, aten.maximum.default, aten.minimum.default, aten.where.self),
    *(aten.neg.default, aten.abs.default, aten.relu.default, aten.hardtanh.default),
    aten._to_copy.default,
}
REDUCTIONS = {aten.amin.default, aten.amax.default, aten.sum.dim_IntList, aten.mean.dim}
# Their result is a position, which depends only on the order of the values.
RANKINGS = {aten.argmax.default, aten.argmin.default, top_indices}
# They resize each spatial axis on its own, and take (x, sizes, ..., scale factors).
RESIZES = {
    packet.vec
    for packet in (
        *(aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d),
        *(aten._upsample_nearest_exact1d, aten._upsample_nearest_exact2d),
        *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
        *(aten.upsample_bicubic2d, aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa),
    )
}
