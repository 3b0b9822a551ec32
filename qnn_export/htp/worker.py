"""Run native code in a child process, where an abort or a segfault becomes an error."""

import contextlib
import ctypes
import importlib
import logging
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import weakref
from typing import Any, Self

from qnn_export.errors import BackendError, ExportError
from qnn_export.htp import sdk

logger = logging.getLogger(__name__)
_PR_SET_PDEATHSIG = 1


class Worker:
    """Calls the functions of one module in a child, which is started again after a crash."""

    def __init__(self, module: str) -> None:
        sdk.library_folder()  # an unsupported host is refused here, not in the child
        self._module = module
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._stop = weakref.finalize(self, _stop, self._process)

    def call(self, function: str, *args: Any) -> Any:
        if not self._stop.alive:
            self._start()
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((function, args), self._process.stdin, protocol=5)
            self._process.stdin.flush()
            failure, result = pickle.load(self._process.stdout)
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            failure, result = _failure_of(self._process.wait()), None
            self.close()
        except BaseException:  # an interrupted exchange leaves the pipes out of step
            self.close()
            raise
        self.complaint = self._read_log()
        if failure:
            raise type(failure)(f"{failure}. {self.complaint}".strip())
        return result

    def _read_log(self) -> str:
        """The first error that the libraries printed during the last call."""
        self._log.seek(0)
        text = self._log.read().decode(errors="replace")
        self._log.seek(0)
        self._log.truncate()
        if text:
            logger.debug(text)
        first = re.search(r"(?:\[ERROR\]|<E>|Error:).*", text)
        return (
            re.sub(r"\[ERROR\]|\[Qnn ExecuTorch\]:|QnnDsp|<E>", "", first[0]).strip()
            if first
            else ""
        )

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _stop(process: subprocess.Popen) -> None:
    process.kill()
    with contextlib.suppress(BrokenPipeError), process:
        pass


def _failure_of(code: int) -> ExportError:
    if code == -signal.SIGKILL:
        return ExportError("The HTP worker was killed, most likely for lack of memory")
    how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    return BackendError(f"Qualcomm's library crashed ({how})")


def _serve(module_name: str) -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the libraries print to standard output
    module = importlib.import_module(module_name)
    sdk.load()
    libc = ctypes.CDLL(None)
    reply: tuple[ExportError | None, Any]
    while requests.peek(1):
        function, args = pickle.load(requests)
        # A long native call must not outlive a killed parent. The signal follows the thread
        # that started us, which may end first, so it is armed only during a call.
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            reply = None, getattr(module, function)(*args)
        except ExportError as error:
            reply = error, None
        except OSError as error:
            reply = ExportError(str(error)), None
        except RuntimeError as error:
            reply = BackendError(str(error).splitlines()[0]), None
        libc.prctl(_PR_SET_PDEATHSIG, 0)
        del args
        libc.fflush(None)
        pickle.dump(reply, replies, protocol=5)
        replies.flush()
    os._exit(0)  # the libraries' destructors can crash


if __name__ == "__main__":
    _serve(sys.argv[1])
