"""Capture and transform each structure once for each shape. Parts then only bring their weights."""

import copy
import functools

import torch
from torch.fx import Graph

from qnn_export.graph import nodes
from qnn_export.graph.capture import capture
from qnn_export.graph.rewrite import constants
from qnn_export.models.piece import Piece
from qnn_export.passes import run_passes
from qnn_export.quantizer.pt2e import Observers


class Template:
    def __init__(self, piece: Piece, tokens: int, past: int) -> None:
        blank = copy.deepcopy(piece).to_empty(device="cpu")  # never read, so never really allocated
        self._module = run_passes(capture(blank, tuple(piece.examples(tokens, past))))
        self.graph: Graph = self._module.graph
        keys = {name.replace(".", "/") for name in piece.state_dict()}
        found = constants(self._module)
        assert keys <= found.keys(), f"a pass folded away {keys - found.keys()}"
        # What the passes added, which every part shares.
        self.constants: dict[str, torch.Tensor] = {k: v for k, v in found.items() if k not in keys}

    @functools.cached_property
    def observers(self) -> Observers:
        return Observers(self._module)

    def shaped(self, values: list[torch.Tensor]) -> list[torch.Tensor]:
        inputs = zip(values, nodes.inputs(self.graph), strict=True)
        return [value.reshape(nodes.shape(node)) for value, node in inputs]


def outline(graph: Graph) -> list[tuple[str, str, list[str]]]:
    """Encodings are keyed by node name, so every shape of a piece must have the same outline."""
    return [(n.name, str(n.target), [each.name for each in n.all_input_nodes]) for n in graph.nodes]
