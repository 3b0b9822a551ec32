"""Move scale between layers, without changing the result, so that static ranges hold."""

from collections.abc import Sequence

import torch
from torch.fx import Graph

from qnn_export.graph import nodes, ops
from qnn_export.graph.execute import evaluate
from qnn_export.models.block import Block
from qnn_export.models.piece import Weights, scale_outputs

Samples = Sequence[Sequence[torch.Tensor]]
# Before its centre is taken off, a key is on a 16-bit grid: it may be this much wider than after.
_UNCENTRED_REACH = 32
_HIDDEN_PEAK = 4096  # well within fp16
_SALIENCE = 0.25


def balance(block: Block, graph: Graph, weights: Weights, samples: Samples, careful: bool) -> None:
    """`weights` holds all the graph's constants, and is changed in place."""
    if block.shape.cached:
        _balance_keys(block, graph, weights, samples)
    if block.shape.gated:
        _balance_hidden(graph, weights, samples[:2], _SALIENCE * careful)


def _balance_keys(block: Block, graph: Graph, weights: Weights, samples: Samples) -> None:
    """Centre the keys, and give each rotary pair the whole grid. Queries take the inverse."""
    node = nodes.outputs(graph)[1]
    keys = torch.cat([evaluate(graph, weights, sample, node)[0] for sample in samples], -1)
    low, high = keys.aminmax(dim=-1)  # [heads, head_dim]
    reach = torch.maximum((high - low) / 2, torch.maximum(-low, high) / _UNCENTRED_REACH)
    reach = torch.maximum(*reach.chunk(2, -1)).repeat(1, 2)
    reach = reach.clamp(min=float(reach.median()) / 16 or 1.0)
    factors = reach.median() / reach
    block.scale_heads(weights, "key", factors)
    group = block.shape.heads // block.shape.kv_heads
    block.scale_heads(weights, "query", 1 / factors.repeat_interleave(group, 0))
    for head, centre in enumerate((low + high) / 2 * factors):
        weights[f"attention/centres/{head}"] = centre


def _balance_hidden(graph: Graph, weights: Weights, samples: Samples, salience: float) -> None:
    """Give louder channels finer weights in `down`, and keep the loudest within fp16."""
    down = next(n for n in nodes.calls(graph, ops.conv1x1) if nodes.scope(n) == "mlp.down")
    node = nodes.arguments(down)[0]
    hidden = torch.cat([evaluate(graph, weights, each, node).flatten(0, -2) for each in samples])
    usual = torch.nn.functional.normalize(hidden, dim=1).square().mean(0).sqrt() + 1e-9
    factors = (usual / usual.median()).pow(salience).clamp(0.25, 4)
    factors *= (hidden.abs() / factors).max().div(_HIDDEN_PEAK).clamp(min=1)
    scale_outputs(weights, "mlp/up", 1 / factors)
    weights["mlp/down/weight"] = weights["mlp/down/weight"] * factors
