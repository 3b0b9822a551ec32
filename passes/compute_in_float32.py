"""Hold every float as float32: what the device computes in is the recipe's choice.

to(mul(x: float64, 2), bfloat16)  ->  to(mul(x: float32, 2), float32)
"""

from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from qnn_export.graph.rewrite import constants, fake


def compute_in_float32(module: GraphModule) -> None:
    table = constants(module)
    table.update({key: value.to(_single(value.dtype)) for key, value in table.items()})
    for node in module.graph.nodes:
        node.args = tuple(map(_single, node.args))
        node.kwargs = {name: _single(value) for name, value in node.kwargs.items()}
        node.meta["val"] = tree_map_only(
            torch.Tensor, lambda x: fake(x.shape, _single(x.dtype)), node.meta.get("val")
        )


def _single(value: Any) -> Any:
    return torch.float32 if isinstance(value, torch.dtype) and value.is_floating_point else value
