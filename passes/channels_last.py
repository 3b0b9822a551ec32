"""Run convolutions and pooling in the HTP's layout, with the channels last.

conv2d(x[N, C, H, W])  ->  permute(htp.conv2d(permute(x, [0, 2, 3, 1])), [0, 3, 1, 2])
"""

from typing import Any

from torch.fx import GraphModule

from qnn_export.graph import ops
from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value, only_first_used

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_rule = Rules()


def channels_last(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.convolution.default)
def _convolution(_: Value, x: Value, weight: Value, bias: Value | None, *rest: Any) -> Value | None:
    stride, padding, dilation, transposed, _, groups = rest
    if x.rank != 4 or transposed or not all(part.is_constant for part in (weight, bias) if part):
        return None
    if not x.dtype.is_floating_point:
        return None
    return _in_layout(x, ops.conv2d, weight, bias, stride, padding, dilation, groups)


@_rule(aten.max_pool2d_with_indices.default)
def _max_pool(out: Value, x: Value, *rest: Any) -> tuple[Value] | None:
    kernel, stride, padding, dilation, ceil_mode = rest
    if not only_first_used(out) or _pair(dilation) != [1, 1] or not x.dtype.is_floating_point:
        return None
    geometry = _pair(kernel), _pair(stride or kernel), _pair(padding)
    return (_in_layout(x, ops.max_pool2d, *geometry, ceil_mode),)


@_rule(aten.avg_pool2d.default)
def _avg_pool(_: Value, x: Value, *rest: Any) -> Value | None:
    """Only windows that lie wholly inside: PyTorch has rules of its own for the others."""
    kernel, stride, padding, ceil_mode, _, divisor = rest
    if any(_pair(padding)) or ceil_mode or divisor or not x.dtype.is_floating_point:
        return None
    return _in_layout(x, ops.avg_pool2d, _pair(kernel), _pair(stride or kernel))


def _in_layout(x: Value, target: Any, *args: Any) -> Value:
    result = x.with_rank(4).permute(*TO_LAST).then(target, *args).permute(*TO_FIRST)
    return result.reshape(*result.shape[4 - x.rank :])


def _pair(sizes: int | list[int]) -> list[int]:
    return [sizes] * 2 if isinstance(sizes, int) else list(sizes) * (2 // len(sizes))
