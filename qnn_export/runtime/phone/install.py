"""Put the runner, its libraries and a model on a phone, sending only what it lacks."""

import os
import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from qnn_export.cache import file_digest
from qnn_export.errors import ExportError
from qnn_export.htp.socs import SOCS, Soc
from qnn_export.progress import note
from qnn_export.runtime.phone.adb import HOME, Device

RUNNER = "qnn-runner"
_BACKEND = "libqnn_executorch_backend.so"  # absent where the runner finds its own
_WORTH_A_NOTE = 20e6  # bytes


@dataclass(frozen=True)
class File:
    path: Path
    sha256: str

    @classmethod
    def at(cls, path: Path) -> File:
        try:
            return cls(path, file_digest(path))
        except OSError as error:
            raise ExportError(f"Cannot read {path}: {error.strerror}.") from error


def runner_files(soc: Soc) -> dict[str, File]:
    """What runner/build_android.sh gathered, by its place under HOME."""
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    folder = Path(os.environ.get("QNN_EXPORT_RUNNER") or Path(data, "qnn-export", "runner"))
    if not (folder / RUNNER).is_file():
        raise ExportError(
            f"{folder} has no {RUNNER}. Build it with runner/build_android.sh, or set"
            " QNN_EXPORT_RUNNER to its folder."
        )
    hexagon = f"libQnnHtpV{soc.architecture}"
    names = [RUNNER, "libQnnHtp.so", "libQnnSystem.so", f"{hexagon}Stub.so", f"{hexagon}Skel.so"]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise ExportError(
            f"{folder} lacks {', '.join(missing)}, which {soc.name} needs. Run"
            " runner/build_android.sh with a QAIRT SDK that supports that SoC."
        )
    if (folder / _BACKEND).is_file():
        names.append(_BACKEND)
    return {f"runner/{name}": File.at(folder / name) for name in names}


def check_soc(device: Device, soc: Soc) -> None:
    found = device.shell("getprop ro.soc.model").strip()
    if found in ("", "unknown"):  # the property came with Android 12
        note(f"Device {device.serial} does not name its SoC. Assuming that it is {soc.name}.")
    elif not found.upper().startswith(soc.name):  # variants have a suffix, as in SM8750P
        names = (name for name in SOCS if found.upper().startswith(name))
        mend = next((f"Export with --soc {name}" for name in names), "Use a supported Snapdragon")
        raise ExportError(
            f"Device {device.serial} has the SoC {found}, but the model is for {soc.name}. {mend}."
        )


def push_changed(device: Device, files: Mapping[str, File]) -> None:
    """The phone's copies are hashed, so one that was damaged or half sent is replaced."""
    if not (stale := _stale(device, files)):
        return
    folders = sorted({posixpath.dirname(name) for name in stale})
    table = device.shell(
        f"cd {HOME} && mkdir -p {shlex.join(folders)} && rm -f {shlex.join(stale)} && df -Pk ."
    )
    free = 1024 * int(table.splitlines()[-1].split()[3])
    size = sum(file.path.stat().st_size for file in stale.values())
    if size > free:
        raise device.full(f": {size / 1e6:.0f} MB must be sent, and {free / 1e6:.0f} MB is free")
    if size > _WORTH_A_NOTE:
        note(f"Sending {size / 1e6:.0f} MB to {device.serial}.")
    for name, file in stale.items():
        device.push(file.path, f"{HOME}/{name}")
    for file in _stale(device, stale).values():
        raise ExportError(f"{file.path} changed on its way to {device.serial}. Try again.")


def runner_command(*arguments: str) -> str:
    """Starts the runner in HOME. The Hexagon finds its library by ADSP_LIBRARY_PATH."""
    return (
        f"cd {HOME} && chmod 755 runner/{RUNNER} &&"
        ' export LD_LIBRARY_PATH="$PWD/runner" ADSP_LIBRARY_PATH="$PWD/runner" &&'
        f" exec runner/{RUNNER} {shlex.join(arguments)}"
    )


def _stale(device: Device, files: Mapping[str, File]) -> dict[str, File]:
    sums = device.shell(
        f"mkdir -p {HOME} && cd {HOME} && {{ sha256sum {shlex.join(files)} 2>/dev/null; true; }}"
    ).splitlines()
    return {name: file for name, file in files.items() if f"{file.sha256}  {name}" not in sums}
