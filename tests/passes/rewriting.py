"""Run one pass on a tiny module, and check that the graph still computes what PyTorch does."""

from collections import Counter

import torch
from hypothesis import HealthCheck, settings
from torch.utils._pytree import tree_leaves

from qnn_export.graph import nodes
from qnn_export.graph.capture import capture
from qnn_export.graph.execute import run
from qnn_export.graph.rewrite import constants
from qnn_export.passes import run_passes

seeded = settings(
    max_examples=10,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def _operator_of(node):
    return node.target.__name__.partition(".")[0]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Rewritten:
    """`what` after the passes `after` and then `rewrite`, already checked on `inputs`."""

    def __init__(self, rewrite, what, *inputs, after=(), observed=None, tolerance=1e-4):
        self.eager = what.eval() if isinstance(what, torch.nn.Module) else Function(what)
        self.module, self.tolerance = capture(self.eager, inputs), tolerance
        self.module.meta["observed"] = observed or {}
        run_passes(self.module, [*after, rewrite])
        self.calls = list(nodes.calls(self.module.graph))
        self.operators = Counter(map(_operator_of, self.calls))
        self.check(*inputs)

    def check(self, *inputs):
        def as_declared(node, value):
            if isinstance(value, torch.Tensor):
                assert (value.shape, value.dtype) == (nodes.shape(node), nodes.dtype(node)), node

        with torch.no_grad():
            expected = tree_leaves(self.eager(*inputs))
        actual = run(self.module.graph, constants(self.module), inputs, as_declared)
        torch.testing.assert_close(actual, expected, rtol=self.tolerance, atol=self.tolerance)

    def named(self, operator):
        return [node for node in self.calls if _operator_of(node) == operator]

    def largest_constant(self):
        return max(float(x.float().abs().max()) for x in constants(self.module).values())
