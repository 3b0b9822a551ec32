"""The one transformer block, from which every decoder and every vision tower is built."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qnn_export.models.piece import Piece, Weights, norm, rows, scale_outputs

_QUICK_GELU = 1.702
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "swish": F.silu,
    "quick_gelu": F.silu,  # x * sigmoid(1.702 x), with the factor folded into the weights
    "gelu": F.gelu,
    "gelu_pytorch_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_new": lambda x: F.gelu(x, approximate="tanh"),
    "relu": F.relu,
}
ALL_BIASES = ("query", "key", "value", "output", "gate", "up", "down")


@dataclass(frozen=True)
class BlockShape:
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    eps: float
    activation: str
    biases: tuple[str, ...] = ()
    gated: bool = True
    layer_norm: bool = False  # otherwise RMSNorm
    qk_norm: bool = False
    rotary: bool = True
    cached: bool = False
    mask_rows: bool = True  # otherwise all tokens share one row of the mask
    injected: bool = False  # a last input is added to the result

    def linear(self, name: str, inputs: int, outputs: int) -> nn.Linear:
        return nn.Linear(inputs, outputs, bias=name in self.biases)


class Residual(nn.Module):
    """An addition with a name, by which the quantizer finds the residual stream."""

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        return x + update


class Attention(nn.Module):
    """Head by head, with tokens left in their grid: about half the cycles of batched heads."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.shape, dim = shape, shape.head_dim
        self.norm = norm(shape.width, shape.eps, shape.layer_norm)
        self.query = shape.linear("query", shape.width, shape.heads * dim)
        self.key = shape.linear("key", shape.width, shape.kv_heads * dim)
        self.value = shape.linear("value", shape.width, shape.kv_heads * dim)
        self.output = shape.linear("output", shape.heads * dim, shape.width)
        self.residual = Residual()
        self.query_norms, self.key_norms = (
            nn.ModuleList(nn.RMSNorm(dim, shape.eps) for _ in range(count * shape.qk_norm))
            for count in (shape.heads, shape.kv_heads)
        )
        # Subtracted from every cached key, which softmax does not notice.
        self.centres = nn.ParameterList(
            torch.zeros(dim) for _ in range(shape.kv_heads * shape.cached)
        )

    def forward(
        self, x: Tensor, mask: Tensor, tables: Sequence[Tensor], past: Sequence[Tensor]
    ) -> tuple[Tensor, ...]:
        dim, normed = self.shape.head_dim, self.norm(x)
        tables = [torch.cat([table, table], -1) for table in tables]
        queries = self._heads(self.query(normed), self.query_norms, tables)
        keys = self._heads(self.key(normed), self.key_norms, tables)
        if past:
            keys = [key - centre for key, centre in zip(keys, self.centres, strict=True)]
        keys = [key.reshape(1, 1, -1, dim).transpose(2, 3) for key in keys]  # [1, 1, dim, tokens]
        values = [value.reshape(1, 1, -1, dim) for value in self.value(normed).split(dim, -1)]
        fresh = []
        if past:
            fresh = [torch.cat(keys, 1), torch.cat(values, 1)]
            keys = list(torch.cat([past[0], fresh[0]], 3).split(1, 1))
            values = list(torch.cat([past[1], fresh[1]], 2).split(1, 1))
        group, mixed = len(queries) // len(keys), []
        for head, query in enumerate(queries):
            scores = torch.where(mask, query @ keys[head // group], -math.inf)
            mixed.append(scores.softmax(-1) @ values[head // group])
        return self.residual(x, self.output(torch.cat(mixed, -1))), *fresh

    def _heads(self, x: Tensor, norms: nn.ModuleList, tables: Sequence[Tensor]) -> list[Tensor]:
        heads = list(x.split(self.shape.head_dim, -1))
        if norms:
            heads = [head_norm(head) for head_norm, head in zip(norms, heads, strict=True)]
        return [_rotate(head, *tables) for head in heads] if tables else heads


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Mlp(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[shape.activation]
        self.norm = norm(shape.width, shape.eps, shape.layer_norm)
        self.gate = shape.linear("gate", shape.width, shape.ffn) if shape.gated else None
        self.up = shape.linear("up", shape.width, shape.ffn)
        self.down = shape.linear("down", shape.ffn, shape.width)
        self.residual = Residual()

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        if self.gate is None:
            return self.residual(x, self.down(self.activation(self.up(normed))))
        return self.residual(x, self.down(self.activation(self.gate(normed)) * self.up(normed)))


class Block(Piece):
    """(x, mask, [cos, sin], [keys, values], [injected]) -> (x, [new keys, new values])"""

    writers = ("attention/output", "mlp/down")

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.shape = shape
        self.attention, self.mlp, self.residual = Attention(shape), Mlp(shape), Residual()
        self.readers = {
            "attention/norm": ("attention/query", "attention/key", "attention/value"),
            "mlp/norm": ("mlp/gate", "mlp/up") if shape.gated else ("mlp/up",),
        }

    def forward(self, x: Tensor, mask: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        tables, rest = (rest[:2], rest[2:]) if self.shape.rotary else ((), rest)
        x, *fresh = self.attention(x, mask, tables, rest[:2] if self.shape.cached else ())
        x = self.mlp(x)
        return self.residual(x, rest[-1]) if self.shape.injected else x, *fresh

    def examples(self, tokens: int, past: int) -> list[Tensor]:
        shape, heads, dim = self.shape, self.shape.kv_heads, self.shape.head_dim
        visible = tokens + past * shape.cached
        inputs = [
            rows(tokens, shape.width),
            rows(tokens if shape.mask_rows else 1, visible, torch.bool),
        ]
        if shape.rotary:
            inputs += [rows(tokens, dim // 2), rows(tokens, dim // 2)]
        if shape.cached:
            inputs += [torch.zeros(1, heads, dim, past), torch.zeros(1, heads, past, dim)]
        return [*inputs, rows(tokens, shape.width)] if shape.injected else inputs

    def adapt(self, weights: Weights) -> None:
        self.scale_heads(weights, "query", torch.tensor(self.shape.head_dim**-0.5))
        if self.shape.activation == "quick_gelu":
            scale_outputs(weights, self.readers["mlp/norm"][0], _QUICK_GELU)
            weights["mlp/down/weight"] = weights["mlp/down/weight"] / _QUICK_GELU

    def scale_heads(self, weights: Weights, layer: str, factors: Tensor) -> None:
        """Multiply the `query` or `key` heads, before rotation, by [heads, head_dim] factors."""
        heads = self.shape.heads if layer == "query" else self.shape.kv_heads
        factors = factors.expand(heads, self.shape.head_dim)
        if not self.shape.qk_norm:
            scale_outputs(weights, f"attention/{layer}", factors.flatten())
            return
        for head in range(heads):
            scale_outputs(weights, f"attention/{layer}_norms/{head}", factors[head])
