"""A fault of the host's is an error. Only a fault of a node's may send it to the CPU."""

import os
import signal

import pytest
import torch

from qnn_export import ExportError, export
from qnn_export.errors import BackendError
from qnn_export.htp import partitioner
from qnn_export.htp.socs import SOCS, backend_options
from qnn_export.htp.worker import Worker


def test_a_backend_that_does_not_start_is_an_error(monkeypatch):
    from executorch.backends.qualcomm.serialization import qc_schema_serialize as options

    broken = options.flatbuffer_to_option(backend_options(SOCS["SM8650"]))
    broken.library_path = "missing.so"
    with Worker("qnn_export.htp.native_compiler") as fresh:
        monkeypatch.setattr("qnn_export.program.workers.compiler", lambda: fresh)
        stated = options.option_to_flatbuffer(broken)
        monkeypatch.setattr(partitioner, "backend_options", lambda _: stated)
        with pytest.raises(ExportError, match=r"QNN v2.* does not start"):
            export(torch.nn.ReLU(), torch.randn(4))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (("abort",), BackendError, "crashed .SIGABRT"),
        (("listdir", "missing"), ExportError, "No such file"),
        (("system", f"kill -{signal.SIGKILL} $PPID"), ExportError, "lack of memory"),
    ],
)
def test_only_a_crash_is_the_backends_fault(call, kind, message):
    with Worker("os") as worker:
        with pytest.raises(ExportError, match=message) as caught:
            worker.call(*call)
        assert caught.type is kind
        assert worker.call("getppid") == os.getpid()
