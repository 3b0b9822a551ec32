"""Messages to and from a runner process, in the form that docs/bundle.md describes."""

import contextlib
import io
import json
import logging
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import IO, Any

import torch

from qnn_export.errors import ExportError
from qnn_export.runtime.phone.adb import last_line

logger = logging.getLogger(__name__)
PROTOCOL = 1
_KILLED = (
    "it was killed, as Android does when memory runs out. Close other apps, or export with a"
    " smaller --context and fewer --buckets."
)
Reply = tuple[dict[str, Any], list[torch.Tensor]]


def encode(header: Mapping[str, Any], tensors: Sequence[torch.Tensor] = ()) -> bytes:
    specs = [{"dtype": str(t.dtype).removeprefix("torch."), "shape": t.shape} for t in tensors]
    line = json.dumps({**header, "tensors": specs}).encode() + b"\n"
    return b"".join([line, *(tensor.detach().numpy().tobytes() for tensor in tensors)])


def decode(stream: IO[bytes]) -> Reply:
    """Raises ValueError if the stream ends early, or holds something else."""
    header, tensors = json.loads(stream.readline().decode(errors="replace")), []
    for spec in header.pop("tensors"):
        tensor = torch.empty(spec["shape"], dtype=getattr(torch, spec["dtype"]))
        data = stream.read(tensor.nbytes)
        memoryview(tensor.view(-1).view(torch.uint8).numpy().data)[:] = data
        tensors.append(tensor)
    return header, tensors


class Channel:
    def __init__(
        self,
        start: Callable[[IO[bytes]], subprocess.Popen[bytes]],
        lost: Callable[[], ExportError | None] = lambda: None,
    ) -> None:
        """`start` takes the log and gives unbuffered pipes. `lost` may explain a sudden end."""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process, self._lost = start(self._log), lost
        self._replies = io.BufferedReader(self._process.stdout)  # type: ignore[type-var, arg-type]
        self._stop = weakref.finalize(self, _stop, self._process, self._log)
        self._latest: threading.Thread | None = None
        try:
            greeting, _ = self._exchange(b"")
            if greeting.get("protocol") != PROTOCOL:
                raise ExportError("The runner is from another release. Build it again.")
        except BaseException:
            self.close()
            raise

    @property
    def open(self) -> bool:
        return self._stop.alive

    def ask(self, header: Mapping[str, Any], tensors: Sequence[torch.Tensor] = ()) -> Reply:
        return self._exchange(encode(header, tensors))

    def close(self) -> None:
        self._stop()

    def _exchange(self, message: bytes) -> Reply:
        """A thread does it, so that Ctrl-C never leaves half a message in a pipe."""
        if not self.open:
            raise ExportError("The runner has stopped. Send the prompt again.")
        earlier, outcome = self._latest, Future[Reply]()

        def work() -> None:
            if earlier:
                earlier.join()
            try:
                unsent = memoryview(message)
                while unsent:
                    unsent = unsent[self._process.stdin.write(unsent) :]  # type: ignore[union-attr]
                outcome.set_result(decode(self._replies))
            except Exception as error:  # the caller raises it
                outcome.set_exception(error)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._latest = thread
        if failure := outcome.exception():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)  # for its last words
            said, status = self._read_log(), self._process.returncode
            self.close()
            cause = _KILLED if status == 128 + signal.SIGKILL else last_line(said)
            raise self._lost() or ExportError(
                f"The runner stopped with status {status}: {cause}"
            ) from failure
        header, tensors = outcome.result()
        if "error" in header:
            self._read_log()
            raise ExportError(header["error"])
        return header, tensors

    def _read_log(self) -> str:
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        logger.debug(text)
        return text


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    """The runner ends with its input. If it is busy, the phone hangs it up when adb goes."""
    assert process.stdin and process.stdout
    process.stdin.close()
    try:
        process.wait(1)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    process.stdout.close()
    log.close()
