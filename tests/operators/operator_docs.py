"""The table in docs/operators.md."""

import re
from pathlib import Path

from operator_rows import RECIPES
from operator_table import TABLE

MARK = "<!-- The rest of this page is written by the suite. -->"


def read_table(page: Path) -> dict[tuple[str, str], str]:
    lines = re.findall(r"^\| `(.*)` \| .*? \| (.*) \|$", page.read_text().split(MARK)[1], re.M)
    return {
        (name, recipe): cell
        for name, cells in lines
        for recipe, cell in zip(RECIPES, cells.split(" | "), strict=True)
    }


def write_table(page: Path, cells: dict[tuple[str, str], str]) -> None:
    """A row that was not run keeps its figures."""
    cells = read_table(page) | cells
    lines = [page.read_text().split(MARK)[0] + MARK]
    for group, rows in TABLE.items():
        lines += ["", f"## {group}", "", f"| Operator | Input shapes | {' | '.join(RECIPES)} |"]
        lines.append("|---" * (2 + len(RECIPES)) + "|")
        for row in rows:
            shapes = ", ".join("x".join(map(str, x.shape)) or "scalar" for x in row.inputs(0))
            figures = " | ".join(cells.get((row.name, recipe), "not run") for recipe in RECIPES)
            lines.append(f"| `{row.name}` | {shapes} | {figures} |")
    page.write_text("\n".join(lines) + "\n")
