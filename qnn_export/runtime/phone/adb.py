"""One device, through the `adb` command, with its failures explained."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import IO

from qnn_export.errors import ExportError

HOME = "/data/local/tmp/qnn-export"  # everything that we put on a phone
_LISTING_SECONDS = 30
# By the start of the state that `adb devices` shows.
_STATES = {
    "unauthorized": "is unauthorized. Unlock it, and allow USB debugging from this computer.",
    "no permissions": "cannot be opened by this user. Add a udev rule for it, and join plugdev.",
    "offline": "is offline. Plug it in again, or run: adb reconnect offline",
    "authorizing": "is still connecting. Try again in a moment.",
    "connecting": "is still connecting. Try again in a moment.",
}


class Device:
    def __init__(self, serial: str | None) -> None:
        """Without a serial: ANDROID_SERIAL, as adb itself has it, or else the only device."""
        if not (program := shutil.which("adb")):
            raise ExportError("adb is not on PATH. Install Android's platform tools.")
        self._program = program
        states, serial = self._states(), serial or os.environ.get("ANDROID_SERIAL")
        attached = ", ".join(states)
        if not states:
            raise ExportError("No device is attached. Plug one in, with USB debugging turned on.")
        if serial and serial not in states:
            raise ExportError(f"Device {serial!r} is not attached. Choose one of {attached}.")
        if not serial and len(states) > 1:
            raise ExportError(f"Several devices are attached: {attached}. Give one as adb:SERIAL.")
        self.serial = serial or next(iter(states))
        if fault := self._fault(states):
            raise fault

    def shell(self, script: str) -> str:
        """What the script prints. The phone's shell parses it, so values in it must be quoted."""
        return self._checked("shell", "-T", script)

    def push(self, source: Path, destination: str) -> None:
        self._checked("push", str(source.resolve()), destination)

    def start(self, script: str, log: IO[bytes]) -> subprocess.Popen[bytes]:
        """Without a terminal (-T), bytes pass unchanged and standard error stays apart."""
        return subprocess.Popen(
            [self._program, "-s", self.serial, "shell", "-T", script],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C must not end the runner
        )

    def lost(self) -> ExportError | None:
        """Why the device no longer answers, if that is so."""
        return self._fault(self._states())

    def full(self, detail: str = "") -> ExportError:
        removal = shlex.join(["adb", "-s", self.serial, "shell", "rm", "-r", HOME])
        return ExportError(
            f"Device {self.serial} is full{detail}. Free some space; this removes earlier bundles:"
            f" {removal}"
        )

    def _checked(self, *arguments: str) -> str:
        done = self._run("-s", self.serial, *arguments)
        if not done.returncode:
            return done.stdout
        said = done.stdout + done.stderr  # push reports its errors on standard output
        if "No space left on device" in said:
            raise self.full()
        raise self.lost() or ExportError(
            f"adb {arguments[0]} failed on {self.serial}: {last_line(said)}"
        )

    def _run(self, *arguments: str, seconds: int | None = None) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,  # adb would swallow what the user types
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired as error:
            raise ExportError("adb does not answer. Run: adb kill-server") from error
        except OSError as error:
            raise ExportError(f"Cannot run {self._program}: {error.strerror}.") from error

    def _states(self) -> dict[str, str]:
        done = self._run("devices", seconds=_LISTING_SECONDS)
        if done.returncode:
            raise ExportError(f"adb devices failed: {last_line(done.stdout + done.stderr)}")
        return dict(line.rsplit("\t", 1) for line in done.stdout.splitlines() if "\t" in line)

    def _fault(self, states: dict[str, str]) -> ExportError | None:
        state = states.get(self.serial)
        if state == "device":
            return None
        if state is None:
            return ExportError(f"Device {self.serial} was disconnected. Plug it in and try again.")
        known = (advice for start, advice in _STATES.items() if state.startswith(start))
        advice = next(known, f"is in {state} mode. Start Android on it.")
        return ExportError(f"Device {self.serial} {advice}")


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["it gave no reason."])[-1].strip()
