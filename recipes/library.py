"""Find a recipe by name, or read one from a user's file."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qnn_export.errors import ExportError
from qnn_export.inputs.text import read_text
from qnn_export.recipes.recipe import Recipe, Rule

DEFAULT_RECIPE = "w4a16-lpbq"
_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
_DERIVED = {"name", "inherited_rules"}


def named_recipes() -> list[Recipe]:
    return [load_recipe(name) for name in _FILES]


def load_recipe(source: str | Path) -> Recipe:
    if str(source).lower() in _FILES:
        recipe = _read(_FILES[str(source).lower()])
        return recipe.model_copy(update={"inherited_rules": len(recipe.rules)})
    if not Path(source).is_file():
        raise ExportError(
            f"Unknown recipe {str(source)!r}. Give a TOML file, or one of {', '.join(_FILES)}."
        )
    return _read(Path(source))


def _read(path: Path) -> Recipe:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ExportError(f"Recipe {path} is not valid TOML: {error}.") from error
    own = {key.lower(): value for key, value in table.items()}
    if len(own) < len(table):
        raise ExportError(f"Recipe {path} gives a key twice, in different letter case.")
    if derived := _DERIVED & set(own):
        raise ExportError(f"Recipe {path}: unknown key {derived.pop()!r}.")
    parent = _parent(path, own.pop("extends")) if "extends" in own else {}
    inherited = parent.pop("rules", [])
    try:
        recipe = Recipe.model_validate(parent | own | {"name": path.stem})
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise ExportError(f"Recipe {path}: {_explain(problems[0])}.") from error
    rules = [*map(Rule.model_validate, inherited), *recipe.rules]
    return recipe.model_copy(update={"rules": rules, "inherited_rules": len(inherited)})


def _parent(path: Path, name: Any) -> dict[str, Any]:
    if str(name).lower() not in _FILES:
        raise ExportError(f"Recipe {path} extends {name!r}. Choose one of {', '.join(_FILES)}.")
    return load_recipe(name).model_dump()


def _explain(problem: Any) -> str:
    where = " ".join(str(part + 1) if isinstance(part, int) else part for part in problem["loc"])
    if problem["type"] != "extra_forbidden":
        return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
    key = problem["loc"][-1]
    if key in Recipe.model_fields:
        return f"{key!r} must come before the first [[rules]]"
    known = {*Recipe.model_fields, "extends"} if len(problem["loc"]) == 1 else Rule.model_fields
    close = difflib.get_close_matches(key, set(known) - _DERIVED, 1)
    return f"unknown key {key!r}" + (f", perhaps meant as {close[0]!r}" if close else "")
