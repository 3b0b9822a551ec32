"""Compute what depends on no input.

add(x, mul(c1, c2))  ->  add(x, c3)
"""

import operator

import torch
from torch.fx import GraphModule
from torch.fx.node import map_arg

from qnn_export.graph import nodes
from qnn_export.graph.rewrite import Rewrite, constant_value


def fold_constants(module: GraphModule) -> None:
    for node in nodes.calls(module.graph):
        random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if random or not all(map(nodes.is_constant, node.all_input_nodes)):
            continue
        args, kwargs = map_arg((node.args, node.kwargs), constant_value)
        value = node.target(*args, **kwargs)  # type: ignore[operator]
        if isinstance(value, torch.Tensor):
            results = {node: value}
        else:
            results = {user: value[user.args[1]] for user in node.users}
            assert all(user.target is operator.getitem for user in results)
        for replaced, result in results.items():
            rewrite = Rewrite(replaced)
            rewrite.replace(rewrite.constant(result.contiguous()))
