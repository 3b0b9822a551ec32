"""Checkpoints and bundles, each made once for the whole run, whichever worker needs it first."""

import logging
import os
import shutil
import signal

import pytest
from filelock import FileLock

CONTEXT, BUCKETS = 256, "4x6,8x10"


@pytest.fixture(scope="session", autouse=True)
def shared_folder(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QNN_EXPORT_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A run that a shell started in the background inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _once(folder, make):
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            make(folder)
    return folder


@pytest.fixture(scope="session")
def checkpoint(shared_folder):
    """`checkpoint(family)` is a folder that tests must not change."""
    import checkpoints

    return lambda family: _once(
        shared_folder / f"checkpoint-{family}", lambda folder: checkpoints.write(folder, family)
    )


@pytest.fixture
def own_checkpoint(checkpoint, tmp_path):
    """`own_checkpoint(family)` is a copy that the test may change."""
    return lambda family: shutil.copytree(checkpoint(family), tmp_path / family)


@pytest.fixture
def refusal(capfd, monkeypatch):
    """`refusal(*arguments)` runs the command, and is the one line with which it fails."""
    from qnn_export import cli

    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")

    def run(*arguments):
        capfd.readouterr()
        try:
            status = cli.main([str(each) for each in arguments])
        finally:
            logging.disable(logging.NOTSET)
        printed = capfd.readouterr()
        assert (status, printed.out) == (1, "")
        (line,) = printed.err.splitlines()
        assert line.startswith("error: ")
        return line

    return run


@pytest.fixture(scope="session")
def bundle(shared_folder, checkpoint):
    """`bundle(family, recipe, soc, context)` is a folder that tests must not change."""
    from qnn_export.pipeline.export import export_model

    def find(family, recipe="w8a16", soc="SM8650", context=CONTEXT):
        buckets = BUCKETS if family.endswith("_vl") else None
        return _once(
            shared_folder / f"bundle-{family}-{recipe}-{soc}-{context}",
            lambda out: export_model(str(checkpoint(family)), out, soc, recipe, context, buckets),
        )

    return find
