"""The x86 runner, built once for the whole run, and stand-in phones that run it."""

import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from phone_support import RUNNER_SOURCE, Phones, build_with_cmake, run

import qnn_export
from qnn_export.bundle.folder import open_bundle
from qnn_export.htp import sdk
from qnn_export.runtime.phone.twin import write_twin


@pytest.fixture(scope="session")
def kit(shared_folder):
    """A folder like the one that build_android.sh fills, for x86."""
    build, folder = shared_folder / "runner-build", shared_folder / "runner"
    with FileLock(f"{folder}.lock"):
        if not (folder / "qnn-runner").exists():
            build_with_cmake(RUNNER_SOURCE, build)
            folder.mkdir(exist_ok=True)
            for name in ("libQnnHtp.so", "libQnnSystem.so"):
                # A few kilobytes that forward to Qualcomm's library, which is slow to send.
                forward = ["-Xlinker", f"--filter={sdk.library_folder() / name}"]
                run("g++", "-shared", "-x", "c++", os.devnull, *forward, "-o", folder / name)
            for name in ("libQnnHtpV75Stub.so", "libQnnHtpV75Skel.so"):
                (folder / name).write_text(f"The emulator needs no {name}.")
            shutil.copy(build / "qnn-runner", folder)
    return folder


@pytest.fixture(scope="session")
def twin(bundle, shared_folder):
    """`twin(family)` is a bundle that x86 can load, which tests must not change."""

    @functools.cache
    def find(family):
        folder = shared_folder / f"twin-{family}"
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                write_twin(open_bundle(bundle(family)), folder)
        return folder

    return find


@pytest.fixture(scope="session")
def emulated(bundle):
    """`emulated(family)` is the Python loop on the emulator."""
    return functools.cache(lambda family: qnn_export.load(bundle(family), on="emulator"))


@pytest.fixture
def phones(kit, tmp_path, monkeypatch):
    """One phone is attached, with nothing on it."""
    phones = Phones(tmp_path)
    folders = Path(__file__).with_name("stand_in"), Path(sys.executable).parent, os.environ["PATH"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("STAND_IN_ADB", str(phones.listing))
    monkeypatch.setenv("QNN_EXPORT_RUNNER", str(kit))
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)
    return phones
