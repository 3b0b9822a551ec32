"""The PT2E `Quantizer`: which tensors are observed, and which share their encoding."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e
from torchao.quantization.pt2e.quantizer import (
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
)
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from qnn_export.graph import nodes, ops
from qnn_export.graph.execute import run
from qnn_export.graph.rewrite import constants
from qnn_export.quantizer.observer import RangeObserver
from qnn_export.quantizer.ranges import Range


class HtpQuantizer(Quantizer):
    """Observes each computed float tensor. One that is only moved keeps its source's grid."""

    def __init__(self, bits: int = 16) -> None:
        self.spec = QuantizationSpec(
            dtype=torch.uint8 if bits == 8 else torch.int32,  # PT2E holds 16 bits in an int32
            observer_or_fake_quant_ctr=RangeObserver,
            quant_min=0,
            quant_max=2**bits - 1,
            qscheme=torch.per_tensor_affine,
        )

    def annotate(self, model: GraphModule) -> GraphModule:
        for node in model.graph.nodes:
            computed = node.op == "call_function" and node.target not in ops.MOVES_DATA
            if nodes.is_float(node) and (computed or node.op == "placeholder"):
                node.meta[Q_ANNOTATION_KEY] = QuantizationAnnotation(
                    output_qspec=self.spec, _annotated=True
                )
        return model

    def validate(self, model: GraphModule) -> None:
        """Whether the HTP takes a node is for the partitioner to ask."""


class Observers:
    """The observers that PT2E places in a graph, to be fed by whoever runs its nodes."""

    def __init__(self, module: GraphModule) -> None:
        # PT2E rewrites what it is given, and the graph must stay as it is for its other shapes.
        graph = Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        for original, copy in zip(module.graph.nodes, graph.nodes, strict=True):
            copy.meta["observed"] = original.name
        prepared = prepare_pt2e(GraphModule(module, graph), HtpQuantizer())
        self._observers: dict[str, RangeObserver] = {
            node.args[0].meta["observed"]: prepared.get_submodule(node.target)
            for node in prepared.graph.nodes
            if node.op == "call_module"
        }

    def watch(self, node: Node, value: Any) -> None:
        if observer := self._observers.get(node.name):
            observer.forward(value)

    def take_ranges(self) -> dict[str, Range]:
        """Each tensor's range by node name. The observers then start afresh."""
        ranges = {name: observer.range() for name, observer in self._observers.items()}
        for observer in self._observers.values():
            observer.seen.clear()
        return ranges


def observe_ranges(module: GraphModule, samples: Iterable[Sequence[Any]]) -> dict[str, Range]:
    observers = Observers(module)
    for sample in samples:
        run(module.graph, constants(module), sample, observers.watch)
    return observers.take_ranges()
