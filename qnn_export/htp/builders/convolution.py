"""Convolutions, and with them every quantized weight."""

import numpy as np
import torch
from torch.fx import Node

from qnn_export.graph import ops
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering, encoded
from qnn_export.htp.netlist import Tensor
from qnn_export.quantizer.grid import Float, Grid
from qnn_export.quantizer.weights import QuantizedWeight, dense

_LARGEST_BIAS = 2**30  # leaves half of the 32-bit accumulator for the products


@builds(ops.conv1x1)
def conv1x1(lower: Lowering, node: Node, x: Node, weight: Node, bias: Node | None) -> Tensor:
    return conv2d(lower, node, x, weight, bias, [1, 1], [0, 0], [1, 1], 1)


@builds(ops.conv2d)
def conv2d(
    lower: Lowering,
    node: Node,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    image, result = lower.read(node, x), lower.result(node)
    kernel = _kernel(lower, lower.value(weight), quantized=image.scale is not None)
    params = {"stride": stride, "pad_amount": [[n, n] for n in padding], "dilation": dilation}
    depthwise = groups > 1 and groups == image.shape[-1]
    kind = "DepthWiseConv2d" if depthwise else "Conv2d"
    if not depthwise:
        params["group"] = groups  # type: ignore[assignment]
    if bias is None:
        return lower.emit(kind, [image, kernel], result, **params)
    offsets = lower.value(bias)
    if image.scale is None:
        return lower.emit(
            kind, [image, kernel, lower.constant(offsets, Float.HALF)], result, **params
        )

    scales = np.float32(image.scale) * np.asarray(kernel.scale)
    steps = np.rint(offsets.double().numpy() / scales)
    if np.abs(steps).max() <= _LARGEST_BIAS:
        fixed = Tensor(steps.shape, "SFIXED_POINT_32", scales, data=steps.astype(np.int32))
        return lower.emit(kind, [image, kernel, fixed], result, **params)

    # The bias would overflow the accumulator, so it is added afterwards.
    grid = lower.quantized.encodings.results[node.name]
    assert isinstance(grid, Grid)
    (low, high), least, most = grid.limits, float(offsets.min()), float(offsets.max())
    unbiased = encoded(result.shape, Grid.covering(low - most, high - least, grid.bits))
    lower.emit(kind, [image, kernel], unbiased, **params)
    addend = lower.constant(offsets.view(1, 1, 1, -1), Grid.covering(least, most, grid.bits))
    return lower.emit("ElementWiseAdd", [unbiased, addend], result)


def _kernel(lower: Lowering, weight: torch.Tensor | QuantizedWeight, quantized: bool) -> Tensor:
    if not quantized:
        return lower.constant(_height_width_in_out(dense(weight)), Float.HALF)
    assert isinstance(weight, QuantizedWeight)
    levels = _height_width_in_out(weight.levels).contiguous()
    kernel = Tensor(tuple(levels.shape), "SFIXED_POINT_8", weight.scales.numpy(), axis=3)
    if weight.multipliers is not None:
        kernel.multipliers = weight.multipliers.contiguous().numpy()
    elif weight.bits == 4:
        kernel.bits, levels = 4, levels & 0x0F
    kernel.data = levels.numpy()
    return kernel


def _height_width_in_out(weight: torch.Tensor) -> torch.Tensor:
    return (weight[..., None, None] if weight.ndim == 2 else weight).permute(2, 3, 1, 0)
