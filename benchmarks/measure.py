"""Time and memory of a command and all the processes it starts. Linux only.

Usage: python benchmarks/measure.py COMMAND...
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

# Reading PSS walks the page tables, so it is slow for large processes. Pausing in proportion
# keeps the sampler to about 2% of a core.
PAUSE_PER_SAMPLING_SECOND = 50


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return (
            f"wall {self.wall_seconds:.1f} s, CPU {self.cpu_seconds:.1f} s, "
            f"peak memory {self.peak_bytes / 2**30:.2f} GiB"
        )


def measure(
    command: list[str],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    output: IO[Any] | None = None,
    interval: float = 0.1,
) -> Usage:
    """Run `command`, sending both its streams to `output` if given.

    CPU time is user plus system. Memory is the proportional set size summed over the tree,
    sampled at most every `interval` seconds, so a shorter spike can be missed.
    Raises `subprocess.CalledProcessError` on a non-zero exit.
    """
    start = time.monotonic()
    with subprocess.Popen(command, env=env, cwd=cwd, stdout=output, stderr=output) as child:
        tree = _Tree(child.pid)
        until_exit = os.P_PID, child.pid, os.WEXITED | os.WNOWAIT  # left unreaped, for its times
        waiting = threading.Thread(target=os.waitid, args=until_exit, daemon=True)
        waiting.start()
        try:
            while waiting.is_alive():
                waiting.join(max(interval, tree.sample()))
        except BaseException:
            tree.kill()
            raise
        wall_seconds = time.monotonic() - start
        tree.sample()
        _, status, reaped = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    # Both are lower bounds. The kernel's total omits processes that nobody waited for, such as
    # a fork server and its workers; the samples omit what a process did after it was last seen.
    cpu_seconds = max(reaped.ru_utime + reaped.ru_stime, tree.cpu_seconds)
    return Usage(wall_seconds, cpu_seconds, tree.peak_bytes)


class _Tree:
    """A process and its descendants, followed even after their parent exits."""

    def __init__(self, pid: int) -> None:
        self._members = {psutil.Process(pid)}
        self._own_seconds: dict[psutil.Process, float] = {}
        self.cpu_seconds = 0.0
        self.peak_bytes = 0

    def sample(self) -> float:
        """Update the totals and return how long to pause before the next sample."""
        start = time.thread_time()
        self._refresh()
        live_bytes, live_seconds = 0, 0.0
        for process in self._members:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                cpu = process.cpu_times()
                self._own_seconds[process] = cpu.user + cpu.system
                live_seconds += cpu.user + cpu.system + cpu.children_user + cpu.children_system
                live_bytes += process.memory_full_info().pss
        self.peak_bytes = max(self.peak_bytes, live_bytes)
        self.cpu_seconds = max(live_seconds, sum(self._own_seconds.values()))
        return (time.thread_time() - start) * PAUSE_PER_SAMPLING_SECOND

    def kill(self) -> None:
        self._refresh()
        for process in self._members:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _refresh(self) -> None:
        members: set[psutil.Process] = set()
        for process in sorted(self._members, key=lambda member: member.pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process not in members and process.is_running():
                    members |= {process, *process.children(recursive=True)}
        self._members = members


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit("usage: measure.py COMMAND...")
    try:
        print(measure(sys.argv[1:]), file=sys.stderr)
    except subprocess.CalledProcessError as error:
        print(error, file=sys.stderr)
        sys.exit(error.returncode if error.returncode > 0 else 128 - error.returncode)
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[1]}: {error.strerror}")


if __name__ == "__main__":
    main()
