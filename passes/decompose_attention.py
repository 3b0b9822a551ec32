"""Take fused attention apart, leaving its mask in the form that the mask passes expect.

sdpa(q, k, v, mask)  ->  softmax(where(mask, (q * scale) @ transpose(k), -inf)) @ v
"""

import math

import torch
from torch.fx import GraphModule

from qnn_export.graph.ops import aten
from qnn_export.graph.rules import Rules, Value
from qnn_export.passes.normalize_masks import add_mask, visible_rows

_rule = Rules()


def decompose_attention(module: GraphModule) -> None:
    _rule.apply(module)


@_rule(aten.scaled_dot_product_attention.default)
def _attention(
    out: Value,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    _dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Value:
    if grouped:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    transposed = key.permute(*range(key.rank - 2), key.rank - 1, key.rank - 2)
    scores = (query * scale) @ transposed
    if causal:
        earlier = out.constant(torch.ones(scores.shape[-2:], dtype=torch.bool).tril())
        scores = earlier.where(scores, -math.inf)
    if mask and mask.dtype != torch.bool:
        scores = add_mask(scores, mask, -1)
    elif mask and not (mask.is_constant and mask.tensor.all()):
        scores = mask.where(scores, -math.inf)
    result = scores.then(aten._softmax.default, -1, False) @ value
    # PyTorch gives zeros, not NaN, for a query that may see nothing.
    visible = visible_rows(mask) if mask else None
    return visible.where(result, 0.0) if visible else result


def _repeat_heads(x: Value, heads: int) -> Value:
    *batch, own, tokens, width = x.shape
    grouped = x.reshape(math.prod(batch) * own, 1, tokens, width)
    repeated = grouped.expand(grouped.shape[0], heads // own, tokens, width)
    return repeated.reshape(*batch, heads, tokens, width)
