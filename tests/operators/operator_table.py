"""Every operator that we claim. The suite runs each row, and docs/operators.md lists them."""
# ruff: noqa: E501

import math

import torch
import torch.nn.functional as F
from operator_rows import (
    Layer,
    Row,
    between,
    distinct,
    fills,
    int32,
    positive,
    quarters,
    signed,
    truths,
    whole,
)
from torch import nn

X, POSITIVE, UNIT = signed(8, 16), positive(8, 16), between(-0.9, 0.9, 8, 16)
STEPS, IMAGE, HEADS = quarters(8, 16), signed(2, 4, 9, 10), signed(1, 4, 8, 16)
SIX = signed(2, 3, 2, 3, 2, 4)
LEAST = torch.finfo(torch.float32).min
attention = F.scaled_dot_product_attention


def layer(kind, *args, **kwargs):
    return Layer(lambda: kind(*args, **kwargs))


def each(names, *draws):
    return [Row(name, getattr(torch, name, None) or getattr(F, name), *draws) for name in names]


def unique(size, count):
    return lambda: torch.randperm(size)[:count]


def set_where(x, mask):
    x = x.clone()
    x[mask] = -3.0
    return x


def set_slice(x, y):
    x = x.clone()
    x[2:4, 1::2] = y
    return x


# fmt: off
TABLE = {
    "Arithmetic": [
        Row("add", lambda x, y: torch.add(x, y, alpha=2), X, signed(16), quick=True),
        Row("sub", lambda x, y: (x - y, 1.5 - x), signed(8, 1), X, quick=True),
        Row("mul", torch.mul, signed(2, 1, 16), signed(8, 1), quick=True),
        Row("div", torch.div, X, positive(16), quick=True),
        Row("pow, scalar base", lambda x: 3.0**x, X, quick=True),
        Row("pow, whole exponent", lambda x: (x**2, x**3), X),
        Row("pow, fractional exponent", lambda x: (x**1.7, x**-0.5), POSITIVE),
        Row("pow, two tensors", torch.pow, positive(1), X),
        Row("sqrt", torch.sqrt, POSITIVE, quick=True),
        Row("log", torch.log, POSITIVE, quick=True),
        *each(["rsqrt", "reciprocal", "log2", "log10", "log1p"], POSITIVE),
        *each(["neg", "abs", "exp", "exp2", "expm1", "erf", "sin", "cos", "atan"], X),
        *each(["sinh", "cosh", "asinh"], X),
        *each(["tan", "asin", "acos", "atanh"], UNIT),
        Row("acosh", torch.acosh, between(1.2, 4, 8, 16)),
        *each(["maximum", "minimum"], X, signed(16)),
        Row("atan2", torch.atan2, STEPS, STEPS),
        Row("clamp", lambda x, y: (x.clamp(-1, 0.5), x.clamp(min=0.25), x.clamp(max=y)), X, X),
    ],
    "Steps and logic": [
        *each(["floor", "ceil", "round", "trunc", "sign"], STEPS),
        Row("floor_divide", lambda x: (x // 1.5, x // -3), STEPS),
        Row("remainder, fmod", lambda x: (x % 3, x % -1.5, x.fmod(3)), STEPS),
        Row("comparisons", lambda x, y: (x == y, x != 1, x < y, x <= 2, x > y, x >= -1), STEPS, STEPS, quick=True),
        Row("logical operators", lambda a, b: (a & b, a | b, a ^ b, ~a), truths(8, 16), truths(16)),
        Row("where", torch.where, truths(8, 1), signed(16), between(-9, 1, 2, 8, 16)),
        Row("masked_fill", lambda x, mask: x.masked_fill(mask, 7.0), X, truths(16)),
        Row("tril, triu", lambda x: (x.tril(), x.triu(2)), X),
        Row("casts", lambda x, i: (x.int(), x.long(), x.bool(), i.float(), i.bool()), STEPS, whole(-9, 9, 8, 16), quick=True),
        Row("cast of uint8", lambda x: x.float() / 255, whole(0, 256, 8, 16, dtype=torch.uint8)),
    ],
    "Integers": [
        Row("int32 arithmetic", lambda i, j: (i + j, i - 3, i * j, -i, i.abs()), int32(-9000, 9000, 8, 16), int32(-9000, 9000, 16)),
        Row("int32 division", lambda i: (i // 3, i % -7, i.div(4, rounding_mode="trunc"), i.fmod(8)), int32(-99, 99, 8, 16), quick=True),
        Row("int32 pad", lambda i: F.pad(i, (1, 2), value=-7), int32(0, 99, 8, 16)),
        Row("int64 comparisons", lambda i: (i > 5, i == 2**30, i >= 1.5), whole(-(2**40), 2**40, 8, 16), quick=True),
        Row("counting a mask", lambda mask: (mask.cumsum(-1) - 1, mask.sum(0)), truths(8, 16)),
        Row("index of a mask", lambda mask, i: mask[:, i], truths(8, 16), whole(-16, 16, 5)),
        Row("one_hot", lambda i: F.one_hot(i, 6), whole(0, 6, 8)),
    ],
    "Activations": [
        Row("gelu", F.gelu, X, quick=True),
        Row("gelu, tanh form", lambda x: F.gelu(x, approximate="tanh"), X),
        *each(["relu", "sigmoid", "tanh", "silu", "mish", "softplus", "elu", "selu"], X),
        *each(["leaky_relu", "hardtanh", "hardswish", "hardsigmoid", "glu"], between(-5, 5, 8, 16)),
        Row("relu6", F.relu6, between(-3, 9, 8, 16)),
        Row("prelu", layer(nn.PReLU, 4), IMAGE),
        Row("softmax", lambda x: (x.softmax(-1), x.softmax(1)), IMAGE, quick=True),
        Row("log_softmax", lambda x: x.log_softmax(1), IMAGE),
    ],
    "Reductions": [
        Row("sum", lambda x: (x.sum((0, -1)), x.sum()), positive(2, 8, 16)),
        Row("mean", lambda x: (x.mean(1, keepdim=True), x.mean()), positive(2, 8, 16)),
        Row("amax, amin", lambda x: (x.amax(1), x.amin((0, 2)), x.max()), IMAGE),
        Row("var, std", lambda x: (x.var(-1), x.std(0, correction=0)), X),
        Row("prod", lambda x: x.prod(0), between(0.5, 1.5, 5, 16)),
        Row("cumprod", lambda x: x.cumprod(0), between(0.7, 1.3, 5, 16)),
        Row("cummax, cummin", lambda x: (*x.cummax(0), *x.cummin(-1)), distinct(8, 16)),
        Row("median, kthvalue", lambda x: (*x.median(-1), *x.kthvalue(3, 0)), distinct(8, 16)),
        Row("bucketize", lambda x: torch.bucketize(x, torch.tensor([-1, 0.25, 2])), STEPS),
        Row("cumsum", lambda x: (x.cumsum(0), x.cumsum(-1)), X),
        Row("logsumexp", lambda x: x.logsumexp(-1), X),
        Row("normalize", F.normalize, X),
        Row("any, all", lambda mask: (mask.any(0), mask.all(-1), mask.any()), truths(3, 4)),
        Row("argmax, argmin", lambda x: (x.argmax(-1), x.argmin(0), x.argmax()), distinct(8, 16)),
        Row("max, min with indices", lambda x: (*x.max(0), *x.min(1, keepdim=True)), distinct(8, 16)),
        Row("topk", lambda x: (*x.topk(3), *x.topk(2, 0, largest=False)), distinct(8, 16), quick=True),
        Row("sort", lambda x: tuple(x.sort()), distinct(8, 16)),
    ],
    "Layers": [
        Row("linear", layer(nn.Linear, 16, 8), signed(2, 5, 16), quick=True),
        Row("matmul", torch.matmul, HEADS, signed(1, 4, 16, 8)),
        Row("matmul, broadcast batches", torch.matmul, signed(2, 1, 8, 16), signed(3, 16, 4), quick=True),
        Row("matmul, vectors", lambda x, v: (x @ v, v @ x.T), X, signed(16)),
        Row("einsum", lambda x, y: torch.einsum("bik,jk->bji", x, y), signed(2, 4, 16), X),
        Row("conv1d", layer(nn.Conv1d, 4, 8, 5, 2, 2), signed(2, 4, 20)),
        Row("conv2d", layer(nn.Conv2d, 4, 8, (3, 2), (2, 1), (1, 0)), IMAGE, quick=True),
        Row("conv2d, dilated", layer(nn.Conv2d, 4, 8, 3, padding="same", dilation=2), IMAGE),
        Row("conv2d, grouped", layer(nn.Conv2d, 4, 6, 3, groups=2), IMAGE),
        Row("conv2d, depthwise", layer(nn.Conv2d, 4, 8, 3, padding=1, groups=4), IMAGE),
        Row("conv3d", layer(nn.Conv3d, 2, 4, 3, (2, 1, 1), 1), signed(1, 2, 5, 6, 6)),
        Row("conv_transpose1d", layer(nn.ConvTranspose1d, 4, 6, 4, 2, 1), signed(2, 4, 10)),
        Row("conv_transpose2d", layer(nn.ConvTranspose2d, 4, 6, 3, 2, 1, 1, groups=2), IMAGE),
        Row("embedding", layer(nn.Embedding, 100, 16), whole(0, 100, 2, 8), quick=True),
        Row("layer_norm", layer(nn.LayerNorm, 16), X, quick=True),
        Row("layer_norm, two axes", layer(nn.LayerNorm, (9, 10)), IMAGE),
        Row("rms_norm", layer(nn.RMSNorm, 16), X),
        Row("batch_norm", layer(nn.BatchNorm2d, 4), IMAGE),
        Row("group_norm", layer(nn.GroupNorm, 2, 4), IMAGE),
        Row("instance_norm", layer(nn.InstanceNorm2d, 4, affine=True), IMAGE),
        Row("LSTM", layer(nn.LSTM, 16, 8), signed(3, 2, 16)),
        Row("GRU", layer(nn.GRU, 16, 8), signed(3, 2, 16)),
    ],
    "Attention": [
        Row("attention", attention, HEADS, HEADS, HEADS),
        Row("attention, causal", lambda *x: attention(*x, is_causal=True), HEADS, HEADS, HEADS, quick=True),
        Row("attention, boolean mask", attention, HEADS, HEADS, HEADS, lambda: truths(8, 8)() & truths(8, 1)()),
        Row("attention, additive mask", attention, HEADS, HEADS, HEADS, fills(-math.inf, 8, 8)),
        Row("attention, shared key heads", lambda *x: attention(*x, enable_gqa=True), HEADS, signed(1, 2, 8, 16), signed(1, 2, 8, 16)),
        Row("softmax, mask of finfo.min", lambda x, mask: (x + mask).softmax(-1), HEADS, fills(LEAST, 8, 16)),
        Row("softmax, masked_fill", lambda x, hide: x.masked_fill(hide, -1e9).softmax(-1), HEADS, truths(8, 16)),
        Row("TransformerEncoderLayer", layer(nn.TransformerEncoderLayer, 16, 2, 32, batch_first=True), signed(2, 5, 16)),
    ],
    "Pooling and resizing": [
        Row("max_pool1d", layer(nn.MaxPool1d, 3, 2), signed(2, 4, 11)),
        Row("max_pool2d", layer(nn.MaxPool2d, 3, 2, 1, ceil_mode=True), between(-3, -1, 2, 4, 9, 10), quick=True),
        Row("max_pool2d, dilated", layer(nn.MaxPool2d, 3, 1, 1, 2), IMAGE),
        Row("max_pool3d", layer(nn.MaxPool3d, 2), signed(1, 2, 4, 6, 6)),
        Row("avg_pool2d", layer(nn.AvgPool2d, 2), IMAGE),
        Row("avg_pool2d, borders", layer(nn.AvgPool2d, 3, 2, 1, True, False), IMAGE),
        Row("avg_pool3d", layer(nn.AvgPool3d, 2), signed(1, 2, 4, 6, 6)),
        Row("adaptive_avg_pool2d", lambda x: (F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_avg_pool2d(x, 1)), positive(2, 4, 9, 10)),
        Row("adaptive_max_pool2d", layer(nn.AdaptiveMaxPool2d, (4, 3)), IMAGE),
        Row("interpolate, nearest", lambda x: F.interpolate(x, (13, 7)), IMAGE),
        Row("interpolate, bilinear", lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), IMAGE),
        Row("interpolate, bicubic", lambda x: F.interpolate(x, (12, 6), mode="bicubic", align_corners=True), IMAGE),
        Row("pixel_shuffle", layer(nn.PixelShuffle, 2), IMAGE),
    ],
    "Moving data": [
        Row("reshape, permute", lambda x: x.permute(0, -1, 1, 2).reshape(20, -1), IMAGE),
        Row("slice, select, split", lambda x: (x[1:-2:2], x[:, -1], *x.split(5, 1)), X),
        Row("cat, stack", lambda x, y: (torch.cat([x, y]), torch.stack([x, y], -1)), between(-0.1, 0.1, 8, 16), X),
        Row("expand, repeat", lambda x: (x.expand(2, 8, 3), x.repeat(2, 1, 3)), signed(8, 1)),
        Row("pad", lambda x: F.pad(x, (1, 2, -1, 3), value=-5.0), IMAGE, quick=True),
        Row("pad, mirrored", lambda x: [F.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")], IMAGE),
        Row("flip, roll", lambda x: (x.flip(0, 1), x.roll(3, 1)), X),
        Row("diagonal, unfold", lambda x: (x.diagonal(1), x.unfold(1, 4, 3)), X),
        Row("index", lambda x, i, j: (x[:, i], x[:, i, :, j]), IMAGE, whole(-4, 4, 5), whole(-10, 10, 5), quick=True),
        Row("index_select", lambda x, i: x.index_select(-1, i), X, whole(0, 16, 5)),
        Row("gather", lambda x, i: x.gather(1, i), X, whole(0, 16, 6, 5)),
        Row("index_copy, index_add", lambda x, i, y: (x.index_copy(0, i, y), x.index_add(0, i, y)), X, unique(8, 3), between(-9, 9, 3, 16)),
        Row("scatter", lambda x, i, y: (x.scatter(1, i, y), x.scatter_add(1, i, y), x.scatter(1, i, 9.0)), X, whole(0, 16, 6, 4), between(-9, 9, 6, 4)),
        Row("assignment by mask", set_where, X, truths(8)),
        Row("assignment to a slice", set_slice, X, between(-9, 9, 2, 8)),
    ],
    "Rank 0, and 6 or more": [
        Row("rank 0", lambda s, x: (s - x, s * s, s.softmax(0)), positive(), X),
        Row("rank 6 permute", lambda x: x.permute(5, 3, 1, 4, 2, 0), SIX, quick=True),
        Row("rank 6 broadcast", torch.mul, signed(2, 1, 2, 1, 2, 1), signed(3, 1, 3, 1, 4)),
        Row("rank 6 softmax, sum", lambda x: (x.softmax(-3), x.sum((0, 2, -2))), SIX),
        Row("rank 6 cat, slice, tile", lambda x: torch.cat([x, x[:, 1:]], 1).tile(2, 1, 1), SIX),
    ],
}
# fmt: on
ROWS = [row for rows in TABLE.values() for row in rows]
