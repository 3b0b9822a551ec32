"""Finished work, kept under a hash of everything that it was made from."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from qnn_export.errors import ExportError

_DEFAULT_LIMIT_GB = "20"
_ENTRY = re.compile(r"[a-z]+-[0-9a-f]{64}")
_MARK = ".qnn-export"  # a name alone does not show that a folder is ours to delete


def digest(*ingredients: Any) -> str:
    """Includes our own source, so that another release never meets a stale entry."""
    return hashlib.sha256(repr((_source_digest(), ingredients)).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _source_digest() -> str:
    package = Path(__file__).parent
    files = sorted(path for depth in ("*.py", "*/*.py", "*/*/*.py") for path in package.glob(depth))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path`, sealed, only once it is whole."""
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        seal(path, partial)  # first, so that a kill leaves the old file or the new one sealed
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Cache:
    """While any process has it open, nothing is evicted."""

    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        root = Path(os.environ.get("QNN_EXPORT_CACHE") or Path(home, "qnn-export"))
        self.root = root.expanduser().absolute()
        self._used: set[Path] = set()
        limit = os.environ.get("QNN_EXPORT_CACHE_GB") or _DEFAULT_LIMIT_GB
        if not re.fullmatch(r"\d+(\.\d+)?", limit):
            raise ExportError(f"QNN_EXPORT_CACHE_GB is {limit!r}. Give a number of gigabytes.")
        self._limit = float(limit) * 1e9

    def __enter__(self) -> Self:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self._handle = os.open(self.root, os.O_RDONLY)
        except OSError as error:
            raise ExportError(
                f"Cannot keep the cache in {self.root}: {error.strerror}. Set QNN_EXPORT_CACHE to"
                " another folder."
            ) from error
        fcntl.flock(self._handle, fcntl.LOCK_SH)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._evict(spared=self._used if failure else set())  # the next run resumes
        finally:
            os.close(self._handle)

    @contextlib.contextmanager
    def entry(self, kind: str, key: str) -> Iterator[Path]:
        """A folder that no other process writes to meanwhile."""
        folder = self.root / f"{kind}-{key}"
        folder.mkdir(exist_ok=True)
        (folder / _MARK).touch()
        self._used.add(folder)
        with FileLock(folder / "lock"):
            folder.touch()
            yield folder

    def file(self, kind: str, key: str, write: Callable[[Path], Any]) -> Path:
        """The file for `key`, which `write` makes unless an intact one is kept."""
        with self.entry(kind, key) as folder:
            path = folder / "data"
            if not is_sealed(path):
                with replacing(path) as partial:
                    write(partial)
            return path

    def _evict(self, spared: set[Path]) -> None:
        """Keep the most recently used entries that fit."""
        named = (path for path in self.root.iterdir() if _ENTRY.fullmatch(path.name))
        entries = [path for path in named if not path.is_symlink() and (path / _MARK).is_file()]
        total = 0
        for entry in sorted(entries, key=lambda path: -path.stat().st_mtime):
            size = sum(file.lstat().st_size for file in entry.rglob("*"))
            if total + size <= self._limit or entry in spared:
                total += size
                continue
            # The mark goes last, so that a deletion that is cut short is finished next time.
            for file in entry.iterdir():
                if file.name != _MARK and not file.is_dir():
                    file.unlink()
            shutil.rmtree(entry)


def seal(path: Path, content: Path | None = None) -> None:
    """Record that `path` is whole as it is now, or once it holds what `content` does."""
    with _stamp(path).open("a") as stamp:
        stamp.write(file_digest(content or path) + "\n")


def is_sealed(path: Path) -> bool:
    """False after a power cut or a fault of the disk, as well as before the work is done."""
    stamp = _stamp(path)
    return path.is_file() and stamp.is_file() and file_digest(path).encode() in stamp.read_bytes()


def _stamp(path: Path) -> Path:
    return path.with_name(path.name + ".sha256")
