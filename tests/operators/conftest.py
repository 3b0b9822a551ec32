"""Options of the operator suite: the chip, where a .pte runs, and the table in the docs."""

import functools
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--soc", default="SM8650", help="the chip to compile the operators for")
    parser.addoption("--device", metavar="SERIAL", help="run on this phone, not on the emulator")
    parser.addoption("--write-table", type=Path, help="write the results into this Markdown page")


@pytest.fixture(scope="session")
def soc(request):
    return request.config.getoption("--soc", "SM8650")


@pytest.fixture(scope="session")
def run_pte(request, soc):
    """`run_pte(path, inputs) -> outputs`: the one place that decides where a .pte runs."""
    from qnn_export.htp.socs import find_soc
    from qnn_export.program import workers
    from qnn_export.runtime import phone

    if (serial := request.config.getoption("--device", None)) is None:
        return workers.emulator(find_soc(soc)).run
    version = workers.compiler().call("version")
    return functools.partial(phone.run_pte, soc=find_soc(soc), serial=serial, qnn_version=version)


@pytest.fixture(scope="session")
def results(request):
    """Each run's cell of the table, by row name and recipe."""
    from operator_docs import write_table

    cells = {}
    yield cells
    if page := request.config.getoption("--write-table", None):
        write_table(page, cells)
