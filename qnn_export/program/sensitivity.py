"""Estimate every node's share of the outputs' noise at once, from gradients.

Each node's rounding error passes through a gate. The slope of a random mix of the outputs along a
gate, squared, is on average the noise that this error adds to them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from qnn_export.graph import nodes
from qnn_export.graph.execute import Execution
from qnn_export.graph.rewrite import constant_value
from qnn_export.program.plan import Plan
from qnn_export.quantizer.simulation import simulate

_MIXES = 4


def noise_shares(plan: Plan, inputs: Sequence[torch.Tensor]) -> dict[Node, float]:
    """To first order, so it is blind to what passes through a step or through the CPU."""
    rounded: dict[Node, Any] = {}
    simulate(plan.graph, plan.quantized(), inputs, rounded.__setitem__)
    gated = [node for node in plan.calls if nodes.is_float(node) and node not in plan.on_cpu]
    gates = {node: torch.ones((), requires_grad=True) for node in gated}
    execution = Execution(plan.graph, [x.clone() for x in inputs])

    def read(node: Node) -> Any:
        return constant_value(node) if nodes.is_constant(node) else execution.values[node]

    for node in execution.steps():
        with torch.set_grad_enabled(node in gates):
            exact = execution.step(node, node.target, read)
            if node in gates:
                error = (rounded.pop(node) - exact.detach()).nan_to_num(0, 0, 0)
                execution.values[node] = exact + gates[node] * error

    results = (read(node) for node in nodes.outputs(plan.graph) if nodes.is_float(node))
    outputs = [x for x in results if x.requires_grad]
    if not outputs:
        return {}
    random, shares = torch.Generator().manual_seed(0), torch.zeros(len(gates))
    for _ in range(_MIXES):
        mix = [torch.randn(x.shape, generator=random) / x.detach().norm() for x in outputs]
        slopes = torch.autograd.grad(
            outputs, list(gates.values()), mix, retain_graph=True, materialize_grads=True
        )
        shares += torch.stack(slopes).nan_to_num(0, 0, 0).square() / _MIXES
    return dict(zip(gates, shares.tolist(), strict=True))
