"""Tiny modules for each kind of fault that makes a lowering silently wrong."""
# ruff: noqa: E501

import math

import torch
import torch.nn.functional as F
from operators.operator_rows import (
    Function,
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

X, STEPS, IMAGE, HEADS = signed(8, 16), quarters(8, 16), signed(2, 4, 9, 10), signed(1, 2, 8, 16)
NARROW, WIDE, SCORES = between(-0.05, 0.05, 8, 16), between(-9, 9, 8, 16), signed(1, 2, 8, 8)
SIX, SEVEN = signed(2, 3, 2, 3, 2, 4), signed(2, 1, 3, 2, 1, 2, 3)
LEAST, PAST = torch.finfo(torch.float32).min, torch.ones(8, 8, dtype=torch.bool).tril()
attention = F.scaled_dot_product_attention


def around(function, make):
    """`function(layer, *inputs)`."""

    def build():
        module = Function(lambda *inputs: function(module.layer, *inputs))
        module.layer = make()
        return module

    return Layer(build)


def scaled(make, weight=1.0, bias=1.0):
    """A layer whose weight and bias are multiplied, by a number or by one for each channel."""

    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = make()
            self.layer.weight.data.transpose(0, -1).mul_(torch.tensor(weight))
            if self.layer.bias is not None:
                self.layer.bias.data.mul_(bias)

        def forward(self, x):
            return self.layer(x)

    return Layer(Scaled)


def laid_out(draw, change):
    return lambda: change(draw())


def written(x, where, new):
    x = x.clone()
    x[where] = new
    return x


def linear():
    return nn.Linear(16, 8)


def conv(**options):
    return lambda: nn.Conv2d(4, 4, 3, **options)


def keeps(*shape):
    """A padding mask of ones and zeros, which shows at least the first column."""
    return lambda: (fills(1.0, *shape)() == 0).long()


# fmt: off
ON_THE_HTP = {
    "operands": [
        Row("one-element base, an input", torch.pow, between(1.5, 3, 1, 1), X, quick=True),
        Row("rank-0 base, an input", torch.pow, between(1.5, 3), X),
        Row("base below one", lambda x: 0.3**x, X),
        Row("base broadcast by row", torch.pow, positive(8, 1), signed(1, 16)),
        Row("computed base", lambda x: x.abs().amax() ** x, X),
        Row("negative base, exponents as a tensor", lambda x: x ** torch.tensor([2.0, 3.0] * 8), X),
        Row("integer exponents", lambda i: 2.0**i, int32(-3, 4, 8, 16)),
        Row("one-element dividend", torch.div, positive(1), positive(8, 16)),
        Row("one-element minuend with alpha", lambda s, x: (torch.sub(s, x, alpha=2), torch.rsub(x, 3, alpha=2)), signed(1), X),
        Row("one-element bounds", lambda s, x: (torch.maximum(s, x), torch.minimum(s, x)), between(-1, 1, 1), X),
        Row("fractions beside integers", lambda i: (i + 0.25, 0.75 - i, i / 4, i.clamp(-1.5, 2.5), i == 1.5, i < -0.5), int32(-9, 9, 8, 16), quick=True),
        Row("fractions beside truths", lambda c: (c * 0.3, c + 0.5, torch.where(c, 0.25, 2)), truths(8, 16)),
        Row("promoted operand with other users", lambda s, x: (x * s, s.softmax(0), s.sum(0), torch.cat([s, s]), s), positive(16), signed(2, 3, 16)),
    ],
    "ranges": [
        Row("stack, the widest in the middle", lambda x, y: torch.stack([x, y, x], 1), NARROW, WIDE, quick=True),
        Row("slice_scatter of wider values", lambda x, y: x.slice_scatter(y[:2], 0, 3, 5), NARROW, WIDE),
        Row("select_scatter of wider values", lambda x, y: x.select_scatter(y[0], 0, -1), NARROW, WIDE),
        Row("scatter of wider values", lambda x, i, y: x.scatter(1, i, y), NARROW, whole(0, 16, 8, 1), WIDE),
        Row("index_put with negative indices", written, NARROW, lambda: torch.randperm(8)[:3] - 8, between(-9, 9, 3, 16)),
        Row("index_fill", lambda x, i: x.index_fill(1, i, -6.0), NARROW, whole(0, 16, 3)),
        Row("pad with a fill above the range", lambda x: F.pad(x.relu(), (1, 1, 2, 0), value=25.0) * 2, X),
        Row("pad with -inf before pooling", lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1), value=-math.inf), 3), IMAGE),
        Row("mask of -inf, an input", lambda x, m: (x + m).softmax(-1), SCORES, fills(-math.inf, 8, 8)),
        Row("mask of finfo.min from padding", lambda x, k: (x + (1.0 - k[:, None, None].float()) * LEAST).softmax(-1), SCORES, keeps(1, 8), quick=True),
        Row("mask of fp16's least, constant", lambda x: torch.where(PAST, x, -65504.0).softmax(-1), SCORES),
        Row("mask of -100, constant", lambda x: (x + ~PAST * -100.0).softmax(-1), SCORES),
        Row("mask before a maximum", lambda x, k: x.masked_fill(k == 0, -math.inf).amax(-1), X, keeps(8, 16)),
        Row("mask before log_softmax", lambda x, k: x.masked_fill(k == 0, LEAST).log_softmax(-1)[:, 0], X, keeps(8, 16)),
        Row("mask before logsumexp", lambda x, k: x.masked_fill(k == 0, -1e9).logsumexp(-1), X, keeps(8, 16)),
        Row("mask, then a cast and a scale", lambda x: (x.masked_fill(~PAST, -math.inf).double() / 2).softmax(-2).float(), SCORES),
        Row("convolution at two scales", around(lambda f, x: (f(x * 0.01), f(x * 100)), conv(bias=False)), IMAGE),
        Row("norm at two scales", around(lambda f, x: (f(x * 0.02), f(x * 300)), lambda: nn.LayerNorm(16)), X),
    ],
    "degenerate scales": [
        Row("zero weights", scaled(linear, 0.0), X, quick=True),
        Row("zero weights, no bias", scaled(conv(bias=False), 0.0), IMAGE),
        Row("dead channels", scaled(linear, [0.0, 1.0] * 4), X),
        Row("dead depthwise channels", scaled(conv(groups=4), [1.0, 0.0, 1e-12, 1.0]), IMAGE),
        Row("denormal weights", scaled(linear, 1e-40), X),
        Row("huge weights", scaled(linear, 1e6), X),
        Row("bias beyond int32", scaled(conv(), 1e-5, 1e3), between(-0.01, 0.01, 2, 4, 9, 10), quick=True),
        Row("bias beyond int32 in one channel", scaled(linear, [1e-9] + [1.0] * 7), X),
        Row("zero gain", scaled(lambda: nn.LayerNorm(16), 0.0), X),
        Row("tiny inputs", scaled(lambda: nn.Linear(16, 8, bias=False)), between(-1e-7, 1e-7, 8, 16)),
        Row("product with zero", lambda x, y: x * 0 + y, X, X),
        Row("narrow range far from zero", lambda x: (x - 100) * 3, between(99.9, 100.1, 8, 16)),
        Row("norm of constant rows", lambda x: F.layer_norm(x * (torch.arange(8)[:, None] % 2), [16]), X),
    ],
    "groups": [
        Row("pad of an input", lambda x: F.pad(x, (2, 1)), X),
        Row("pad of a cast", lambda i: F.pad(i.float(), (1, 1), value=0.5), int32(0, 9, 8, 16), quick=True),
        Row("pad of a mask", lambda c: F.pad(c, (1, 2), value=True), truths(8, 16)),
        Row("pad of a constant", lambda x: x + F.pad(torch.ones(8, 14), (1, 1), value=-3.0), X),
        Row("pad of a step, then a layer", around(lambda f, x: f(F.pad(x.floor(), (1, 1, 1, 1))), conv()), quarters(1, 4, 6, 6)),
        Row("one input many times", lambda x: (torch.cat([x] * 40), x * x, x @ x.T, torch.where(x > 0, x, x)), STEPS),
        Row("weights that are inputs", F.linear, X, signed(4, 16), signed(4)),
        Row("norm whose gain is an input", lambda x, g, b: F.layer_norm(x, [16], g, b), X, positive(16), signed(16)),
        Row("three operands", lambda x, y, z: (x.addcmul(y, z, value=0.5), x.lerp(y, z), x.addcdiv(y, z)), X, X, positive(8, 16)),
        Row("baddbmm", lambda b, x, y: b.baddbmm(x, y, beta=2, alpha=0.5), signed(1, 4), signed(2, 8, 16), signed(2, 16, 4)),
    ],
    "rank": [
        Row("rank 7 with unit axes", lambda x: x.permute(-1, 1, 3, 0, 4, 2, -2).softmax(-4), SEVEN, quick=True),
        Row("rank 8 reversed", lambda x: x.permute(*range(7, -1, -1)) + 1, signed(*[2] * 8)),
        Row("rank 6 expand", lambda x: x.expand(2, 3, 2, 3, 2, 4) * 2, signed(3, 1, 3, 1, 4)),
        Row("rank 7 slice and select", lambda x: (x[..., 1:, :, :, :, ::2], x[:, :, -1]), SEVEN),
        Row("rank 6 argmax", lambda x: (x.argmax(-3), x.argmin(0, keepdim=True)), distinct(2, 1, 3, 4, 1, 2)),
        Row("rank 7 reductions", lambda x: (x.mean((0, -2), keepdim=True), x.amax(1), x.var((2, -1))), SEVEN),
        Row("rank 6 constant operand", lambda x: torch.arange(12.0).view(3, 1, 1, 1, 4) - x, SIX),
        Row("rank 6 where", torch.where, truths(2, 1, 2, 1, 2, 1), SIX, signed(3, 1, 4)),
        Row("rank 6 layers", around(lambda f, x: F.layer_norm(f(x), [8]), lambda: nn.Linear(4, 8)), SIX),
        Row("rank 6 matmul", torch.matmul, SIX, signed(3, 1, 3, 4, 2)),
        Row("rank 6 pad, flip, stack", lambda x: torch.stack([F.pad(x, (1, 0, 0, 0, 0, 1), value=3.0).flip(1)] * 2, -2), SIX),
        Row("rank 6 integers", lambda i: (i.transpose(1, -1) > 2, i[..., 0] == 1), whole(0, 5, 2, 3, 2, 3, 2, 4)),
        Row("rank 0 throughout", lambda s: (s.exp() * s, s.sum(), s.argmax(), torch.stack([s, -s]), s.expand(3), s.cumsum(0)), positive(), quick=True),
        Row("rank 0 index and condition", lambda x, i, c: torch.where(c, x.index_select(0, i), -x[0]), X, whole(0, 8), truths()),
    ],
    "indices and types": [
        Row("negative indices on two axes", lambda x, i, j: x[i[:, None], j], signed(6, 8, 4), whole(-6, 6, 3), whole(-8, 8, 5), quick=True),
        Row("negative int32 indices", lambda x, i: x[..., i], IMAGE, int32(-10, 10, 2, 3)),
        Row("negative padding", lambda x: F.pad(x, (-2, 1, 3, -4), value=1.0), IMAGE),
        Row("64-bit values compared", lambda i: (i > 7, i == 5, i.bool()), lambda: torch.randint(-2, 3, (8, 16)) * 2**32 + 5),
        Row("negative casts truncate", lambda x: (x.int(), x.long(), x.long().float() / 2), STEPS),
        Row("int32 beyond fp16", lambda i: (i + 1, i == 70001, i.amax(0)), int32(70000, 70004, 8, 16)),
        Row("smallest k along an inner axis", lambda x: tuple(x.topk(2, 1, largest=False)), distinct(2, 6, 4)),
        Row("top-k indices that gather", lambda x, y: y.gather(1, x.topk(4).indices), distinct(8, 16), X),
        Row("average without the padding", lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), positive(2, 4, 9, 10)),
        Row("average with a last partial window", lambda x: (F.avg_pool2d(x, 2, ceil_mode=True), F.avg_pool1d(x[0], 4, 3, 1, True)), positive(2, 4, 9, 10)),
        Row("maximum with a last partial window", lambda x: F.max_pool2d(x, (2, 3), ceil_mode=True), between(-3, -1, 2, 4, 9, 10)),
        Row("transposed input", lambda x: x.reshape(-1) * 2, laid_out(X, torch.t), quick=True),
        Row("strided and expanded inputs", torch.sub, laid_out(signed(8, 32), lambda x: x[:, 1::2]), laid_out(signed(16), lambda x: x.expand(8, 16))),
        Row("channels-last input", around(lambda f, x: f(x).flatten(1), conv()), laid_out(IMAGE, lambda x: x.to(memory_format=torch.channels_last))),
        Row("half and double inputs", lambda x, y: (x * 2, y.tanh()), laid_out(X, torch.Tensor.half), laid_out(X, torch.Tensor.double)),
    ],
    "attention": [
        Row("causal, fewer queries than keys", lambda q, k: attention(q, k, k, is_causal=True), signed(1, 2, 3, 16), HEADS),
        Row("causal, shared key heads", lambda q, k: attention(q, k, k, is_causal=True, enable_gqa=True), signed(1, 4, 8, 16), HEADS, quick=True),
        Row("constant mask", lambda x: attention(x, x, x, PAST), HEADS),
        Row("padding mask", lambda x, k: attention(x, x, x, k.bool()[:, None, None]), HEADS, keeps(1, 8)),
        Row("mask and bias in one", lambda x, b, m: attention(x, x, x, b + m), HEADS, signed(2, 8, 8), fills(LEAST, 8, 8)),
        Row("MultiheadAttention with padding", around(lambda f, x, k: f(x, x, x, k == 0), lambda: nn.MultiheadAttention(16, 2, batch_first=True)), signed(2, 8, 16), keeps(2, 8)),
    ],
}
# The HTP has no way to some part of each, which must then run on the CPU.
PARTLY_ON_THE_CPU = {
    "partitioning": [
        Row("no builder, between layers", around(lambda f, x: f(torch.pdist(f(x))[:16]), lambda: nn.Linear(16, 16)), X, quick=True),
        Row("no builder, before a pad", lambda x: F.pad(torch.pdist(x), (1, 1), value=-2.0), X),
        Row("no builder, beside a constant output", lambda x: (x.isinf(), torch.ones(3) * 2), X),
        Row("sorted integers", lambda i: i.sort().values, whole(-(2**40), 2**40, 8, 16)),
        Row("pooling with indices", lambda x: F.max_pool2d(x, 2, return_indices=True), distinct(1, 2, 6, 6)),
        Row("grid_sample", lambda x, g: F.grid_sample(x, g, align_corners=False).relu(), IMAGE, between(-1, 1, 2, 3, 3, 2)),
        Row("kernel that is an input", lambda x, w: F.conv2d(x, w).relu(), IMAGE, signed(3, 4, 3, 3)),
        Row("bits beside floats", lambda i, x: ((i & 3) + (i << 1)) * x, int32(0, 16, 8, 16), X),
        Row("64-bit arithmetic", lambda i: (i * 3 - 1, i.sum(0), i // 7), whole(-(2**40), 2**40, 8, 16), quick=True),
        Row("64-bit values passed through", lambda i, x: (i.t()[1:], x + 1), whole(2**33, 2**34, 8, 16), X),
        Row("narrow integers wrap", lambda i: (i + 200, i.to(torch.int8), i.short() * 300), whole(0, 256, 8, 16, dtype=torch.uint8)),
    ],
}
# fmt: on
