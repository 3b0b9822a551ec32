"""Options of the operator suite: the chip, where a .pte runs, and the table in the docs."""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--soc", default="SM8650", help="the chip to compile the operators for")
    parser.addoption("--write-table", type=Path, help="write the results into this Markdown page")


@pytest.fixture(scope="session")
def soc(request):
    return request.config.getoption("--soc", "SM8650")


@pytest.fixture(scope="session")
def run_pte(soc):
    """`run_pte(path, inputs) -> outputs`: the one place that decides where a .pte runs."""
    from qnn_export.htp.socs import find_soc
    from qnn_export.program import workers

    return workers.emulator(find_soc(soc)).run


@pytest.fixture(scope="session")
def results(request):
    """Each run's cell of the table, by row name and recipe."""
    from operator_docs import write_table

    cells = {}
    yield cells
    if page := request.config.getoption("--write-table", None):
        write_table(page, cells)
