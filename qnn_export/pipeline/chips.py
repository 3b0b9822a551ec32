"""Which recipes an older chip cannot run."""

from collections.abc import Iterator

from qnn_export.errors import ExportError
from qnn_export.htp.socs import Soc
from qnn_export.quantizer.grid import Float
from qnn_export.recipes import DEFAULT_RECIPE, Place, Recipe, load_recipe

_BEST_FIRST = (DEFAULT_RECIPE, "w4a16-v69", "w4a16", "w4a16-v68")


def check_recipe_runs(recipe: Recipe, soc: Soc, has_tower: bool) -> None:
    for obstacle in _obstacles(recipe, soc, has_tower):
        usable = (n for n in _BEST_FIRST if not any(_obstacles(load_recipe(n), soc, has_tower)))
        raise ExportError(
            f"Recipe {recipe.name} has {obstacle}, which the {soc.name} (Hexagon"
            f" V{soc.architecture}) cannot run. Use --recipe {next(usable)}."
        )


def _obstacles(recipe: Recipe, soc: Soc, has_tower: bool) -> Iterator[str]:
    places = [Place(role) for role in ("attention", "mlp", "head", "kv_cache", "vision")]
    for rule in (single for each in recipe.rules for single in each.singles()):
        layer, projection = (each[0] if each else None for each in (rule.layers, rule.projections))
        places.append(Place(rule.role, layer, 0, projection))  # type: ignore[arg-type]
    for place in places:
        if place.role == "embedding" or (place.role == "vision" and not has_tower):
            continue
        choice = recipe.choose(place)
        if not soc.has_fp16_and_lpbq and choice.activations is Float.HALF:
            yield "fp16"
        if not soc.has_fp16_and_lpbq and choice.weights.block and place.role != "kv_cache":
            yield "LPBQ weights"
        if not soc.multiplies_16_bits and place.projection is None:
            attention = recipe.choose(Place("attention", place.layer)).activations
            if place.role == "kv_cache" and choice.activations != 8 and attention == 16:
                yield "16-bit attention over a 16-bit cache"
            if place.role == "vision" and choice.activations == 16:
                yield "16-bit attention in the vision tower"
