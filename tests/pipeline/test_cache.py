"""The cache gives back only whole, intact work, and stays within its limit."""

import os
from pathlib import Path

import pytest

from qnn_export import ExportError
from qnn_export.cache import Cache, digest, is_sealed, replacing

SIZE = 10_000


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """A cache with room for two entries."""
    monkeypatch.setenv("QNN_EXPORT_CACHE", str(tmp_path))
    monkeypatch.setenv("QNN_EXPORT_CACHE_GB", f"{2.5 * SIZE / 1e9:.9f}")
    return tmp_path


def fetch(cache, letter):
    return cache.file("test", digest(letter), lambda path: path.write_text(letter * SIZE))


def kept(root):
    return "".join(sorted(path.read_text()[0] for path in root.glob("test-*/data")))


def test_the_least_recently_used_entry_goes(root):
    with Cache() as cache:
        for age, letter in enumerate("ab"):
            os.utime(fetch(cache, letter).parent, (age, age))
    with Cache() as cache:
        cache.file("test", digest("a"), lambda _: pytest.fail("It was kept."))
        fetch(cache, "c")
    assert kept(root) == "ac"


def test_nothing_goes_while_another_export_has_the_cache_open(root):
    with Cache():
        with Cache() as cache:
            for letter in "abcd":
                fetch(cache, letter)
        assert kept(root) == "abcd"
    assert len(kept(root)) == 2


def test_an_interrupted_export_keeps_its_work_past_the_limit(root):
    with Cache() as cache:
        os.utime(fetch(cache, "a").parent, (0, 0))
    with pytest.raises(KeyboardInterrupt), Cache() as cache:
        for letter in "bcd":
            fetch(cache, letter)
        raise KeyboardInterrupt
    assert kept(root) == "bcd"


def test_only_our_own_entries_are_deleted(root, monkeypatch):
    monkeypatch.setenv("QNN_EXPORT_CACHE_GB", "0")
    theirs = [root / "notes.txt", root / "photos" / "cat", root / f"blob-{'0' * 64}" / "data"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    with Cache() as cache:
        fetch(cache, "a")
    assert {path for path in root.rglob("*") if path.is_file()} == set(theirs)


@pytest.mark.parametrize("damage", ["", "b" * SIZE])
def test_a_damaged_entry_is_made_again(damage):
    with Cache() as cache:
        fetch(cache, "a").write_text(damage)
        assert fetch(cache, "a").read_text() == "a" * SIZE


def test_half_a_file_is_never_used():
    def fail(path):
        path.write_text("half")
        raise OSError

    with Cache() as cache:
        with pytest.raises(OSError):
            cache.file("test", digest("a"), fail)
        assert fetch(cache, "a").read_text() == "a" * SIZE


def test_a_file_is_sealed_at_every_moment_of_being_replaced(root, monkeypatch):
    """Or a kill at the wrong moment would lose every part quantized so far."""
    path, replace, seen = root / "state", Path.replace, []

    def watched(*paths):
        seen.append(is_sealed(path))
        replace(*paths)
        seen.append(is_sealed(path))

    monkeypatch.setattr(Path, "replace", watched)
    for text in ("old", "new"):
        with replacing(path) as partial:
            partial.write_text(text)
    assert seen == [False, True, True, True]


@pytest.mark.parametrize("limit", ["-1", "lots", "5GB", "nan"])
def test_a_limit_that_is_no_number(monkeypatch, limit):
    monkeypatch.setenv("QNN_EXPORT_CACHE_GB", limit)
    with pytest.raises(ExportError, match="number of gigabytes"):
        Cache()


def test_a_cache_folder_that_cannot_be_made(root, monkeypatch):
    (root / "file").touch()
    monkeypatch.setenv("QNN_EXPORT_CACHE", str(root / "file"))
    with pytest.raises(ExportError, match="Set QNN_EXPORT_CACHE"), Cache():
        pass
