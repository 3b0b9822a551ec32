"""Refuse a quantized model that has lost too much, and name where it was lost."""

from collections.abc import Sequence

from qnn_export.bundle.manifest import PartSummary
from qnn_export.errors import ExportError
from qnn_export.quantizer.metrics import Scores
from qnn_export.recipes import Recipe

_TOWER_ERROR = 0.25  # squared, so picture features that are half noise
_INFORMATION_LOST, _HARMLESS_KL = 0.25, 0.25


def check_tower(parts: Sequence[PartSummary], recipe: Recipe) -> None:
    worst = max((part.total_error for part in parts if "merger" in part.name), default=0)
    if worst > _TOWER_ERROR:
        raise _collapsed(f"the picture features are {worst**0.5:.0%} off", parts, recipe)


def check_logits(scores: Scores, parts: Sequence[PartSummary], recipe: Recipe) -> None:
    kl = scores.accuracy().kl
    if not kl <= max(_INFORMATION_LOST * scores.information(), _HARMLESS_KL):
        raise _collapsed(f"KL from float is {kl:.2f}", parts, recipe)


def _collapsed(symptom: str, parts: Sequence[PartSummary], recipe: Recipe) -> ExportError:
    ranked = sorted(parts, key=lambda part: -part.own_error)[:3]
    culprits = ", ".join(f"{part.name} ({part.own_error**0.5:.0%})" for part in ranked)
    return ExportError(
        f"The model collapses with recipe {recipe.name}: {symptom} on held-out samples. Most error"
        f" comes from {culprits}. Use a wider recipe, or one with a larger budget."
    )
