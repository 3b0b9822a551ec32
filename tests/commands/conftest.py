import functools
import io
import logging
import shutil
from typing import NamedTuple

import pytest


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class _Keyboard(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def command(capfd, monkeypatch):
    """`command(*arguments)` runs it, with text `typed` at a terminal or `piped` from a script."""
    from qnn_export import cli

    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")

    def run(*arguments, typed="", piped=""):
        monkeypatch.setattr("sys.stdin", _Keyboard(typed) if typed else io.StringIO(piped))
        capfd.readouterr()
        try:
            status = cli.main([str(each) for each in arguments])
        finally:
            logging.disable(logging.NOTSET)
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture
def own_bundle(bundle, tmp_path):
    """`own_bundle(family)` is a copy that the test may change."""
    return lambda family: shutil.copytree(bundle(family), tmp_path / f"bundle of {family}")


@pytest.fixture(scope="session")
def float_model(checkpoint):
    """`float_model(family)` is transformers' model and processor."""
    import checkpoints

    return functools.cache(lambda family: checkpoints.reference(checkpoint(family)))


@pytest.fixture
def dictate(monkeypatch):
    """`dictate(*answers)` puts words in the model's mouth. A function among them is called."""
    import checkpoints

    from qnn_export.runtime.sampling import Sampling

    tokenizer = checkpoints.tokenizer()

    def tokens(answers):
        for answer in answers:
            if callable(answer):
                yield answer
            else:
                yield from tokenizer.encode(answer)

    def script(*answers):
        source = tokens(answers)

        def choose(*_):
            token = next(source)
            return token() if callable(token) else token

        monkeypatch.setattr(Sampling, "choose", choose)

    return script
