"""The road to a phone, through the stand-in adb."""

import os
import shutil
import signal
import subprocess
import threading
from dataclasses import replace

import pytest
import torch
from phone_support import AWKWARD, RUNNER_SOURCE, edit_manifest, text_request

import qnn_export
from qnn_export import ExportError
from qnn_export.bundle.folder import open_bundle
from qnn_export.htp.socs import find_soc
from qnn_export.runtime.phone import connect, run_pte

MODEL_FILES = {"model.pte", "manifest.json", "SHA256SUMS"}
LIBRARIES = {"libQnnHtp.so", "libQnnSystem.so", "libQnnHtpV75Stub.so", "libQnnHtpV75Skel.so"}


@pytest.fixture
def model(twin):
    return open_bundle(twin("idefics3"))


def refused(bundle, serial=None):
    with pytest.raises(ExportError) as caught:
        connect(bundle, serial)
    (line,) = str(caught.value).splitlines()
    return line


def test_only_what_changed_is_pushed(twin, phones, tmp_path):
    folder = shutil.copytree(twin("idefics3"), tmp_path / "bundle")

    def pushed():
        connect(open_bundle(folder), None)
        return phones.pushed()

    assert pushed() == MODEL_FILES | LIBRARIES | {"qnn-runner"}
    assert pushed() == set()
    edit_manifest(folder, lambda manifest: manifest.update(model="renamed"))
    assert pushed() == {"manifest.json", "SHA256SUMS"}
    (program,) = phones.home.rglob("model.pte")
    program.write_bytes(program.read_bytes()[::-1])
    (phones.home / "runner/libQnnHtpV75Skel.so").unlink()
    assert pushed() == {"model.pte", "libQnnHtpV75Skel.so"}


@pytest.mark.parametrize(
    ("serials", "traits", "asked", "message"),
    [
        ([], {}, None, "No device is attached"),
        (["A"], {}, "B", "'B' is not attached. Choose one of A"),
        (["A", "B"], {}, None, "Several devices are attached: A, B"),
        (["A"], {"state": "unauthorized"}, None, "A is unauthorized. Unlock it"),
        (["A"], {"state": "offline"}, "A", "A is offline"),
        (["A"], {"state": "no permissions (missing udev rules?); see [...]"}, None, "udev rule"),
        (["A"], {"state": "recovery"}, None, "in recovery mode"),
        (["A"], {"soc": "SM8750P"}, None, "is for SM8650. Export with --soc SM8750."),
        (["A"], {"soc": "Tensor G4"}, None, "Tensor G4, but the model is for SM8650. Use a"),
        (["A"], {"free_kb": 100}, None, "MB must be sent, and 0 MB is free. Free some space"),
        (["A"], {"fills_up": True}, None, "A is full. Free some space"),
    ],
)
def test_an_unfit_device_is_explained(model, phones, serials, traits, asked, message):
    phones.attach(*serials, **traits)
    assert message in refused(model, asked)
    assert phones.pushed() == set()


def test_android_serial_chooses_among_devices(model, phones, monkeypatch):
    phones.attach("A", "B", state="offline")
    monkeypatch.setenv("ANDROID_SERIAL", "B")
    assert "Device B" in refused(model)
    assert "Device A" in refused(model, "A")


def test_a_phone_that_names_no_soc_is_trusted(model, phones, capfd):
    phones.attach("A", soc="")
    assert connect(model, None).used == 0
    assert "Assuming that it is SM8650" in capfd.readouterr().err


def test_missing_tools_are_named(model, phones, kit, tmp_path, monkeypatch):
    folder = shutil.copytree(kit, tmp_path / "kit")
    monkeypatch.setenv("QNN_EXPORT_RUNNER", str(folder))
    (folder / "libQnnHtpV75Skel.so").unlink()
    assert "lacks libQnnHtpV75Skel.so, which SM8650 needs" in refused(model)
    (folder / "qnn-runner").unlink()
    assert "Build it with runner/build_android.sh" in refused(model)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "adb is not on PATH" in refused(model)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("libQnnHtp.so", "not a library", "Cannot load libQnnHtp.so"),
        ("qnn-runner", "echo CANNOT LINK >&2; exit 1", "stopped with status 1: CANNOT LINK"),
        ("qnn-runner", "exit 137", "as Android does when memory runs out"),
        ("qnn-runner", """echo '{"protocol":0,"tensors":[]}'""", "from another release"),
    ],
)
def test_a_broken_build_is_explained(model, phones, kit, tmp_path, name, content, message):
    folder = shutil.copytree(kit, tmp_path / "kit")
    (folder / name).write_text(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QNN_EXPORT_RUNNER", str(folder))
        assert message in refused(model)


def test_too_old_a_qnn_runtime(twin, phones, tmp_path):
    folder = shutil.copytree(twin("idefics3"), tmp_path / "bundle")
    edit_manifest(folder, lambda manifest: manifest.update(qnn_version="v2.100.0.1"))
    assert "older than the v2.100.0.1 that compiled the model" in refused(open_bundle(folder))


def test_a_disconnection_is_explained_and_survived(model, phones):
    engine, request = connect(model, None), text_request(model, 8)
    wanted = list(engine.generate(request, 3))
    answer = engine.generate(request, 3)
    next(answer)
    os.kill(phones.shell_pid(), signal.SIGKILL)
    phones.attach()
    with pytest.raises(ExportError, match="SERIAL was disconnected"):
        next(answer)
    with pytest.raises(ExportError, match="SERIAL was disconnected"):
        next(engine.generate(request, 3))
    phones.attach("SERIAL")
    assert list(engine.generate(replace(request, kept=5), 3)) == wanted


def test_ctrl_c_within_a_request_leaves_the_engine_usable(model, phones):
    engine, request = connect(model, None), text_request(model, 8)
    wanted, runner = list(engine.generate(request, 3)), phones.shell_pid()
    assert os.getpgid(runner) != os.getpgid(0), "a terminal's Ctrl-C would reach adb"
    os.kill(runner, signal.SIGSTOP)  # so that the reply is still awaited
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupt = (threading.get_ident(), signal.SIGINT)
            threading.Timer(0.3, signal.pthread_kill, interrupt).start()
            next(engine.generate(text_request(model, 20), 3))
    finally:
        os.kill(runner, signal.SIGCONT)
    assert list(engine.generate(replace(request, kept=5), 3)) == wanted
    assert phones.shell_pid() == runner


def test_the_runner_ends_with_its_engine(model, phones):
    engine = connect(model, None)
    runner = phones.shell_pid()
    del engine
    with pytest.raises(ProcessLookupError):
        os.kill(runner, 0)


class Mixed(torch.nn.Module):
    def forward(self, x, y):
        return (x + y).relu(), x.argmax(0), x > y, x.sum()


def test_any_pte_runs(phones, tmp_path):
    inputs = torch.arange(12.0).view(3, 4), torch.arange(12.0).view(4, 3).T
    program, path = qnn_export.export(Mixed(), inputs, "fp16"), tmp_path / f"{AWKWARD}.pte"
    program.save(path)
    soc = find_soc("SM8650")
    torch.testing.assert_close(run_pte(path, inputs, soc, None), program(*inputs), rtol=0, atol=0)
    with pytest.raises(ExportError, match=r"must be float32 \[3, 4\], not float32 \[4, 3\]"):
        run_pte(path, [each.T for each in inputs], soc, None)
    with pytest.raises(ExportError, match="older than"):
        run_pte(path, inputs, soc, None, "v3.0.0")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ExportError, match=r"not a whole \.pte"):
        run_pte(path, inputs, soc, None)
    assert not list(phones.home.rglob("*.pte"))


def test_the_android_script_names_what_it_lacks(tmp_path):
    def complaint(**variables):
        command = [RUNNER_SOURCE / "build_android.sh", tmp_path]
        done = subprocess.run(command, capture_output=True, env={"PATH": os.defpath, **variables})
        assert done.returncode == 1
        return done.stderr.decode()

    assert "a checkout of ExecuTorch" in complaint()
    for name in ("backends/qualcomm/CMakeLists.txt", "build/cmake/android.toolchain.cmake"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert "Set ANDROID_NDK_ROOT" in complaint()
    assert "Set QNN_SDK_ROOT" in complaint(ANDROID_NDK_ROOT=str(tmp_path))
