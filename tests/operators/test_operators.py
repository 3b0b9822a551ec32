"""Each operator gives PyTorch's values on inputs that it was not calibrated on, all on the HTP."""

from pathlib import Path

import pytest
import torch
from operator_docs import read_table
from operator_rows import RECIPES, worst_decibels
from operator_table import ROWS

import qnn_export
from qnn_export.graph import nodes
from qnn_export.graph.capture import capture
from qnn_export.htp.builders import BUILDERS
from qnn_export.passes.general import run_general_passes

RUNS = [
    pytest.param(
        row, recipe, id=f"{row.name}-{recipe}", marks=() if row.quick else pytest.mark.slow
    )
    for row in ROWS
    for recipe in RECIPES
]


@pytest.mark.parametrize(("row", "recipe"), RUNS)
def test_operator(row, recipe, soc, run_pte, results, tmp_path):
    results[row.name, recipe] = "fails"
    module, unseen = row.module(), row.inputs(0)
    example, *samples = map(row.inputs, range(1, 17))
    program = qnn_export.export(module, example, recipe, soc, samples)
    assert program.cpu_ops == []
    assert program.partitions == 1

    program.save(tmp_path / "operator.pte")
    actual = run_pte(tmp_path / "operator.pte", unseen)
    with torch.no_grad():
        worst = worst_decibels(module(*unseen), actual)
    assert worst >= RECIPES[recipe]

    wider = sorted({placement.runs_in.split()[0] for placement in program.widened})
    figure = "exact" if worst > 120 else f"{worst:.0f}"
    results[row.name, recipe] = figure + (f" ({', '.join(wider)})" if wider else "")


def test_the_docs_list_every_row():
    cells = read_table(Path(__file__).parents[2] / "docs" / "operators.md")
    assert set(cells) == {(row.name, recipe) for row in ROWS for recipe in RECIPES}
    assert not {"fails", "not run"} & set(cells.values())


@pytest.mark.slow
def test_every_builder_has_a_row():
    graphs = (run_general_passes(capture(row.module(), row.inputs(0))).graph for row in ROWS)
    assert set(BUILDERS) <= {node.target for graph in graphs for node in nodes.calls(graph)}
