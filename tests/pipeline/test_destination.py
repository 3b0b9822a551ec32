"""A bundle is replaced whole or not at all, and nothing else is ever replaced."""

import signal
import subprocess
import sys

import pytest
from checkpoints import contents

from qnn_export import ExportError
from qnn_export.bundle import folder as layout


def fill(stage, text):
    (stage / layout.MANIFEST).write_text('{"qnn_version": "2"}')
    (stage / layout.HOST).mkdir()
    (stage / layout.HOST / text).write_text(text)


def publish(out, text):
    with layout.staging(out) as stage:
        fill(stage, text)


@pytest.fixture
def out(tmp_path):
    """An earlier bundle, alone in its parent folder."""
    publish(out := tmp_path / "parent" / "out", "old")
    return out


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_bundle_is_replaced_with_its_report(out, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(layout, "_exchange", lambda *_: False)
    (out / layout.REPORT).touch()
    publish(out, "new")
    assert set(map(str, contents(out.parent))) == {
        *("out", "out/manifest.json", "out/SHA256SUMS", "out/host", "out/host/new")
    }


@pytest.mark.parametrize("failure", [ExportError, KeyboardInterrupt, OSError])
def test_a_failure_changes_nothing(out, failure):
    before = contents(out.parent)
    with pytest.raises(failure), layout.staging(out) as stage:
        fill(stage, "new")
        raise failure
    assert contents(out.parent) == before


KILLED_BETWEEN_RENAMES = """
import os, pathlib, sys
from qnn_export.bundle import folder
rename = pathlib.Path.rename
pathlib.Path.rename = lambda *paths: (rename(*paths), os.kill(os.getpid(), 9))
folder._exchange = lambda *_: False
with folder.staging(pathlib.Path(sys.argv[1])):
    pass
"""


def test_where_folders_cannot_be_swapped_the_next_export_puts_the_earlier_one_back(out):
    before = contents(out.parent)
    killed = subprocess.run([sys.executable, "-c", KILLED_BETWEEN_RENAMES, out])
    assert killed.returncode == -signal.SIGKILL and not out.exists()
    with pytest.raises(KeyboardInterrupt), layout.staging(out):
        raise KeyboardInterrupt
    assert contents(out.parent) == before


def test_a_second_export_to_one_folder_is_refused_and_the_first_goes_on(out):
    with layout.staging(out) as stage:
        fill(stage, "first")
        with pytest.raises(ExportError, match="Another export"):
            publish(out, "second")
    assert [path.name for path in (out / layout.HOST).iterdir()] == ["first"]


def test_a_file_that_the_user_adds_during_the_export_is_kept(out):
    before = contents(out)
    with pytest.raises(ExportError, match=r"holds notes\.txt"), layout.staging(out) as stage:
        fill(stage, "new")
        (out / "notes.txt").write_text("mine")
    assert contents(out) == before | {(out / "notes.txt").relative_to(out): b"mine"}


@pytest.mark.parametrize("name", ["notes.txt", ".git", "host/notes.txt"])
def test_a_bundle_with_a_users_file_in_it_is_refused(checkpoint, refusal, out, name):
    (out / name).write_text("mine")
    before = contents(out.parent)
    assert f"holds {name}" in refusal("export", checkpoint("llama"), "--out", out)
    assert contents(out.parent) == before


@pytest.mark.parametrize(
    "files",
    [
        {"thesis.tex": "mine"},
        {"model.pte": "another tool's"},
        {"report.html": "mine"},
        {"manifest.json": '{"name": "an app"}', "SHA256SUMS": f"{'0' * 64}  manifest.json\n"},
    ],
)
def test_a_foreign_folder_is_refused_even_through_a_link(checkpoint, refusal, tmp_path, files):
    (folder := tmp_path / "mine").mkdir()
    (link := tmp_path / "link").symlink_to(folder)
    for name, text in files.items():
        (folder / name).write_text(text)
    before = contents(tmp_path)
    for out in (folder, link):
        assert "not part of a bundle" in refusal("export", checkpoint("llama"), "--out", out)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ("llama", "not part of a bundle"),
        ("llama/bundle", "inside the checkpoint"),
        ("llama/config.json", "is a file"),
        ("llama/config.json/bundle", "not a folder"),
        (".", "current folder"),
    ],
)
def test_other_destinations(own_checkpoint, refusal, tmp_path, monkeypatch, out, words):
    own_checkpoint("llama")
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    assert words in refusal("export", "llama", "--out", out)
    assert contents(tmp_path) == before
