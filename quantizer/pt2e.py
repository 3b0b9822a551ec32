"""The PT2E `Quantizer`: which tensors are observed, and which share their encoding."""

import torch
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import (
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
)
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from qnn_export.graph import nodes, ops
from qnn_export.quantizer.observer import RangeObserver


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
