"""FX passes, one a file. Each rewrites a graph in place and keeps what it computes."""

from collections.abc import Callable, Sequence

from torch.fx import GraphModule

from qnn_export.graph.rewrite import tidy
from qnn_export.passes.broadcast_pow_base import broadcast_pow_base
from qnn_export.passes.decompose_rope import decompose_rope
from qnn_export.passes.fold_constants import fold_constants
from qnn_export.passes.lift_scalars import lift_scalars
from qnn_export.passes.linear_to_conv import linear_to_conv
from qnn_export.passes.mask_softmax import mask_softmax
from qnn_export.passes.merge_reshapes import merge_reshapes
from qnn_export.passes.normalize_views import normalize_views
from qnn_export.passes.patch_embedding_to_linear import patch_embedding_to_linear

PIPELINE = (
    fold_constants,
    normalize_views,
    decompose_rope,
    mask_softmax,
    patch_embedding_to_linear,
    linear_to_conv,
    lift_scalars,
    broadcast_pow_base,
    merge_reshapes,
    fold_constants,
)


def run_passes(
    module: GraphModule, pipeline: Sequence[Callable[[GraphModule], None]] = PIPELINE
) -> GraphModule:
    for rewrite in pipeline:
        rewrite(module)
        tidy(module)
    return module
