"""The recipe library. A recipe says, by role, how each part of any model is held."""

from qnn_export.recipes.library import DEFAULT_RECIPE, load_recipe, named_recipes
from qnn_export.recipes.recipe import Choice, Place, Recipe

__all__ = ["DEFAULT_RECIPE", "Choice", "Place", "Recipe", "load_recipe", "named_recipes"]
