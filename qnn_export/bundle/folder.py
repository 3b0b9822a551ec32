"""Write a bundle whole or not at all, and open one only if it is intact."""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from qnn_export.bundle.manifest import FORMAT, Manifest
from qnn_export.cache import file_digest
from qnn_export.errors import ExportError
from qnn_export.inputs.text import read_json, read_text

PROGRAM, MANIFEST, CHECKSUMS = "model.pte", "manifest.json", "SHA256SUMS"
HOST, PROCESSOR = "host", "processor"
REPORT, CASES = "report.html", "eval-cases.json"  # added later by `report` and `eval`
_REPLACED = "replaced"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    checksums: dict[str, str]  # by path within the folder


def open_bundle(folder: str | Path) -> Bundle:
    folder = Path(folder).expanduser().absolute()
    if not (folder / MANIFEST).is_file():
        raise ExportError(f"{folder} is not a bundle: it has no {MANIFEST}.")
    try:
        content = read_json(folder / MANIFEST)
    except ExportError as error:
        raise ExportError(
            f"{folder / MANIFEST} is damaged. Copy or export the bundle again."
        ) from error
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise ExportError(
            f"{folder} has bundle format {content['format']}, newer than this release's {FORMAT}."
            " Upgrade qnn-export."
        )
    if not (folder / CHECKSUMS).is_file():
        raise ExportError(f"{folder / CHECKSUMS} is missing. Copy or export the bundle again.")
    checksums = _read_checksums(folder)
    used = {PROGRAM, MANIFEST} | {n for n in _files(folder) if n.split("/")[0] in (HOST, PROCESSOR)}
    names = sorted(used | checksums.keys())

    def intact(name: str) -> bool:
        return (folder / name).is_file() and file_digest(folder / name) == checksums.get(name)

    with ThreadPoolExecutor() as pool:
        for name, good in zip(names, pool.map(intact, names), strict=True):
            if not good:
                raise ExportError(
                    f"{folder / name} is missing, truncated or altered. Copy or export the bundle"
                    " again."
                )
    try:
        return Bundle(folder, Manifest.model_validate(content), checksums)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise ExportError(f"{folder / MANIFEST} is malformed at {where}.") from error


def _read_checksums(folder: Path) -> dict[str, str]:
    lines = read_text(folder / CHECKSUMS).splitlines()
    rows = [re.fullmatch(r"([0-9a-f]{64})  (\w[\w.-]*(?:/\w[\w.-]*)*)", line) for line in lines]
    if not all(rows):
        raise ExportError(f"{folder / CHECKSUMS} is damaged. Copy or export the bundle again.")
    return {row[2]: row[1] for row in rows if row}


def _files(folder: Path) -> list[str]:
    """File managers leave hidden files behind, which nothing reads."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(name for name in names if "/." not in f"/{name}")


def checksums_of(folder: Path) -> dict[str, str]:
    return {name: file_digest(folder / name) for name in _files(folder) if name != CHECKSUMS}


def check_destination(out: Path) -> None:
    """Only an empty folder, or a bundle with nothing of the user's in it, may be replaced."""
    if out.exists() and not out.is_dir():
        raise ExportError(f"{out} is a file. Give --out a new folder.")
    if Path.cwd().is_relative_to(out):
        raise ExportError(f"{out} holds the current folder. Give --out a new folder.")
    if os.path.ismount(out):
        raise ExportError(
            f"{out} is a mount point, and cannot be replaced. Give --out {out}/model."
        )
    parent = next(path for path in out.parents if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise ExportError(f"{parent} is not a folder that you may write to. Give another --out.")
    ours = _bundle_paths(out)
    for path in out.rglob("*"):  # lazily, as a mistaken --out may be a whole home folder
        if (name := path.relative_to(out)) not in ours or path.is_symlink():
            raise ExportError(
                f"{out} holds {name}, which is not part of a bundle. Give --out a new folder."
            )


def _bundle_paths(folder: Path) -> set[Path]:
    try:
        if "qnn_version" not in read_text(folder / MANIFEST):
            return set()
        files = {Path(name) for name in (*_read_checksums(folder), CHECKSUMS, REPORT, CASES)}
    except ExportError:
        return set()
    return files | {parent for file in files for parent in file.parents}


@contextlib.contextmanager
def staging(out: Path) -> Iterator[Path]:
    """A folder beside `out`, which takes its place when the block ends well."""
    check_destination(out)
    stage = out.with_name(f".{out.name}.qnn-export-partial")
    stage.mkdir(parents=True, exist_ok=True)
    handle = os.open(stage, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(handle)
        raise ExportError(f"Another export is writing to {out}.") from error
    try:
        fresh = stage / "bundle"
        _put_back(stage, out)
        for leftover in stage.iterdir():  # from an export that was killed
            shutil.rmtree(leftover)
        fresh.mkdir()
        yield fresh
        lines = (f"{value}  {name}\n" for name, value in checksums_of(fresh).items())
        (fresh / CHECKSUMS).write_text("".join(lines))
        check_destination(out)
        _publish(fresh, out)
    finally:
        try:
            _put_back(stage, out)
            shutil.rmtree(stage)
        finally:
            os.close(handle)


def _put_back(stage: Path, out: Path) -> None:
    """Restore the earlier bundle, if an export stopped between moving it away and replacing it."""
    if (stage / _REPLACED).exists() and not out.exists():
        (stage / _REPLACED).rename(out)


def _publish(fresh: Path, out: Path) -> None:
    for name in _files(fresh):
        with (fresh / name).open("rb") as file:
            os.fsync(file.fileno())
    if out.exists():
        if _exchange(fresh, out):
            return
        out.rename(fresh.with_name(_REPLACED))
    fresh.rename(out)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step. False where the file system cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0:
        return True
    if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        raise OSError(code, os.strerror(code), str(other))
    return False
