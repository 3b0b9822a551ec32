"""A killed export resumes, and has changed neither its checkpoint nor the earlier bundle."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from checkpoints import add_custom_code, contents

import qnn_export
from qnn_export.bundle.folder import CHECKSUMS, PROGRAM, open_bundle
from qnn_export.pipeline.export import export_model
from qnn_export.pipeline.quantize import Quantization
from qnn_export.recipes import DEFAULT_RECIPE

# The command, which prints each piece of work as it ends and is killed after the one named first.
KILLED = """
import os, sys
from qnn_export import cli
from qnn_export.bundle import folder
from qnn_export.htp.worker import Worker
from qnn_export.pipeline import quantize

def watch(owner, name, describe):
    function = getattr(owner, name)
    def watched(*arguments):
        result = function(*arguments)
        if work := describe(*arguments):
            print("did", work, flush=True)
            if work == sys.argv[1]:
                os.kill(os.getpid(), 9)
        return result
    setattr(owner, name, watched)

watch(quantize, "save_part", lambda path, *_: f"quantize {path.stem}")
watch(Worker, "call", lambda _, f, *a: f == "compile_context" and " ".join(["compile", *a[1]]))
watch(folder, "checksums_of", lambda path: path.name == "bundle" and "checksums")
sys.exit(cli.main(sys.argv[2:]))
"""


def run(last_work, *arguments):
    command = [sys.executable, "-c", KILLED, last_work, "export", *arguments]
    done = subprocess.run([*command, "--context=256", "--jobs=1"], capture_output=True, text=True)
    assert done.returncode == (-signal.SIGKILL if last_work else 0), done.stderr
    return re.findall(r"^did (.*)", done.stdout, re.MULTILINE)


def state(folder):
    return contents(folder), {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}


def reproducible(folder):
    """Qualcomm's compiler gives a few different bytes each time, even for the same graph."""
    files = contents(folder)
    del files[Path(CHECKSUMS)]
    return files | {Path(PROGRAM): len(files[Path(PROGRAM)])}


def test_killed_while_quantizing_compiling_and_writing(
    bundle, own_checkpoint, tmp_path, monkeypatch
):
    source, out = own_checkpoint("llama"), tmp_path / "parent" / "out"
    shutil.copytree(bundle("qwen2_vl"), out)
    add_custom_code(source, witness := tmp_path / "ran")
    earlier, untouched = state(out), state(source)
    monkeypatch.setenv("QNN_EXPORT_CACHE", str(tmp_path / "other cache"))
    work = run("", source, "--out", tmp_path / "unbroken")

    # Each run dies before its last piece is kept, so the next starts with that one.
    monkeypatch.setenv("QNN_EXPORT_CACHE", str(cache := tmp_path / "cache"))
    start = 0
    for last in ("quantize decoder.1", "compile head", "checksums"):
        assert run(last, source, "--out", out) == work[start : work.index(last) + 1]
        assert state(out) == earlier
        start = work.index(last)

    monkeypatch.setenv("QNN_EXPORT_CACHE_GB", "0")
    assert run("", source, "--out", out) == ["checksums"]
    assert reproducible(out) == reproducible(tmp_path / "unbroken")
    assert list(out.parent.iterdir()) == [out]
    assert not list(cache.iterdir())

    # A bundle needs nothing from the cache, and works with no room in it.
    assert qnn_export.load(out, "emulator").generate("Hello", max_new_tokens=3)
    assert state(source) == untouched
    assert not witness.exists()


@pytest.mark.slow
def test_interrupted_after_every_part(bundle, checkpoint, tmp_path, monkeypatch):
    """Qwen3-VL has the most to remember between parts: DeepStack's features skip ahead."""
    unbroken, quantize, begun = bundle("qwen3_vl", DEFAULT_RECIPE), Quantization._quantize, []
    parts = [part.name for part in open_bundle(unbroken).manifest.parts]

    def only_the_second_time(self, part, *arguments):
        begun.append(part.name)
        if begun.count(part.name) == 1:
            raise KeyboardInterrupt
        quantize(self, part, *arguments)

    def export():
        model = str(checkpoint("qwen3_vl"))
        export_model(model, tmp_path / "out", context=256, buckets="4x6,8x10")

    monkeypatch.setenv("QNN_EXPORT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Quantization, "_quantize", only_the_second_time)
    for _ in parts:
        with pytest.raises(KeyboardInterrupt):
            export()
    export()
    assert begun == [name for name in parts for _ in range(2)]
    assert reproducible(tmp_path / "out") == reproducible(unbroken)
