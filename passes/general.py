"""The passes for any module: those of the language models, and all that other operators need."""

from torch.fx import GraphModule

from qnn_export.passes import run_passes
from qnn_export.passes.broadcast_pow_base import broadcast_pow_base
from qnn_export.passes.channels_last import channels_last
from qnn_export.passes.compute_in_float32 import compute_in_float32
from qnn_export.passes.convolution_to_2d import convolution_to_2d
from qnn_export.passes.decompose_attention import decompose_attention
from qnn_export.passes.decompose_division import decompose_division
from qnn_export.passes.decompose_functions import decompose_functions
from qnn_export.passes.decompose_reductions import decompose_reductions
from qnn_export.passes.decompose_rope import decompose_rope
from qnn_export.passes.decompose_scans import decompose_scans
from qnn_export.passes.fold_channel_affine import fold_channel_affine
from qnn_export.passes.fold_constants import fold_constants
from qnn_export.passes.fold_shapes import fold_shapes
from qnn_export.passes.fuse_rms_norm import fuse_rms_norm
from qnn_export.passes.lift_scalars import lift_scalars
from qnn_export.passes.limit_rank import limit_rank
from qnn_export.passes.linear_to_conv import linear_to_conv
from qnn_export.passes.mask_softmax import mask_softmax
from qnn_export.passes.merge_reshapes import merge_reshapes
from qnn_export.passes.normalize_indexing import normalize_indexing
from qnn_export.passes.normalize_masks import normalize_masks
from qnn_export.passes.normalize_matmul import normalize_matmul
from qnn_export.passes.normalize_movement import normalize_movement
from qnn_export.passes.normalize_norms import normalize_norms
from qnn_export.passes.normalize_views import normalize_views
from qnn_export.passes.patch_embedding_to_linear import patch_embedding_to_linear
from qnn_export.passes.promote_operands import promote_operands
from qnn_export.passes.scatter_to_gather import scatter_to_gather
from qnn_export.passes.separate_windows import separate_windows
from qnn_export.passes.sink_permutes import sink_permutes
from qnn_export.passes.unshare_weights import unshare_weights

GENERAL_PIPELINE = (
    # One spelling for each way of moving data.
    compute_in_float32,
    fold_shapes,
    fold_constants,
    normalize_views,
    normalize_movement,
    # Patterns of several operators, while they are still as the model wrote them.
    decompose_attention,
    normalize_masks,
    mask_softmax,
    fuse_rms_norm,
    decompose_rope,
    # Layers.
    normalize_norms,
    fold_constants,
    normalize_matmul,
    patch_embedding_to_linear,
    fold_constants,
    fold_channel_affine,
    convolution_to_2d,
    channels_last,
    separate_windows,
    linear_to_conv,
    # Operators that the HTP lacks.
    scatter_to_gather,
    normalize_indexing,
    decompose_functions,
    decompose_division,
    decompose_scans,
    decompose_reductions,
    # Types and shapes that the HTP takes.
    lift_scalars,
    promote_operands,
    broadcast_pow_base,
    fold_constants,
    sink_permutes,
    limit_rank,
    merge_reshapes,
    fold_constants,
    unshare_weights,
)


def run_general_passes(module: GraphModule) -> GraphModule:
    return run_passes(module, GENERAL_PIPELINE)
