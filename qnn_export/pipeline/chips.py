"""Which recipes an older chip cannot run."""

from qnn_export.htp.socs import Soc
from qnn_export.recipes import Recipe


def check_recipe_runs(recipe: Recipe, soc: Soc, has_tower: bool) -> None:
    pass
