"""Pooling over channels-last images."""

from torch.fx import Node

from qnn_export.graph import nodes, ops
from qnn_export.htp.builders.registry import builds
from qnn_export.htp.lowering import Lowering
from qnn_export.htp.netlist import Tensor


@builds(ops.max_pool2d)
def max_pool2d(
    lower: Lowering,
    node: Node,
    x: Node,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    _: bool,
) -> Tensor:
    # The padding at the far end is what the last window needs, which settles ceil_mode too.
    axes = zip(nodes.shape(x)[1:3], nodes.shape(node)[1:3], kernel, stride, padding, strict=True)
    amounts = [
        [before, max((windows - 1) * step + width - size - before, 0)]
        for size, windows, width, step, before in axes
    ]
    params = {"filter_size": kernel, "stride": stride, "pad_amount": amounts}
    return lower.emit("PoolMax2d", [lower.read(node, x)], lower.result(node), **params)


@builds(ops.avg_pool2d)
def avg_pool2d(
    lower: Lowering, node: Node, x: Node, kernel: list[int], stride: list[int]
) -> Tensor:
    params = {"filter_size": kernel, "stride": stride, "pad_amount": [[0, 0], [0, 0]]}
    return lower.emit("PoolAvg2d", [lower.read(node, x)], lower.result(node), **params)
