"""Each kind of fault gives PyTorch's result, on the example and on inputs that were never seen."""

import pytest
import torch
from fault_cases import ON_THE_HTP, PARTLY_ON_THE_CPU
from operators.operator_rows import RECIPES, worst_decibels

import qnn_export


def runs(table):
    """By default, the quick rows with the coarsest recipe."""
    return [
        pytest.param(
            row,
            recipe,
            id=f"{kind}: {row.name}-{recipe}",
            marks=() if row.quick and recipe == "w8a8" else pytest.mark.slow,
        )
        for kind, rows in table.items()
        for row in rows
        for recipe in RECIPES
    ]


def checked(row, recipe):
    module = row.module()
    example, *samples = map(row.inputs, range(1, 17))
    program = qnn_export.export(module, example, recipe, calibration=samples)
    for inputs in (example, row.inputs(0), row.inputs(17)):
        with torch.no_grad():
            assert worst_decibels(module(*inputs), program(*inputs)) >= RECIPES[recipe]
    return program


@pytest.mark.parametrize(("row", "recipe"), runs(ON_THE_HTP))
def test_right_and_wholly_on_the_htp(row, recipe):
    program = checked(row, recipe)
    assert (program.cpu_ops, program.partitions) == ([], 1)


@pytest.mark.parametrize(("row", "recipe"), runs(PARTLY_ON_THE_CPU))
def test_right_with_each_cpu_operator_explained(row, recipe):
    placements = checked(row, recipe).cpu_ops
    assert placements
    assert all(each.reason and each.operator.startswith("aten.") for each in placements)
