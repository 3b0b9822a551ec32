"""What the runner's tests share: stand-in phones, and a conversation to hold on any engine."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch

from qnn_export.runtime.prompts import Turn
from qnn_export.runtime.request import Request

RUNNER_SOURCE = Path(__file__).parents[2] / "runner"
AWKWARD = """it's "a b" $(touch oops) `touch oops`; é"""


def run(*command, **variables):
    """What a command prints. It must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_with_cmake(source, build):
    cmake = Path(sys.executable).with_name("cmake")  # a system's may be too old
    run(cmake, "-S", source, "-B", build, f"-DPython3_EXECUTABLE={sys.executable}")
    run(cmake, "--build", build)


class Phones:
    """The phones that the stand-in adb sees. They have one storage between them."""

    def __init__(self, folder):
        self.listing, self.root = folder / "phones.json", folder / "storage"
        self.home = self.root / "data/local/tmp/qnn-export"
        self.root.mkdir()
        self.attach("SERIAL")

    def attach(self, *serials, **traits):
        """These phones and no others."""
        phone = {"state": "device", "soc": "SM8650", "root": str(self.root), **traits}
        self.listing.write_text(json.dumps(dict.fromkeys(serials, phone)))

    def pushed(self):
        """The names of the files that have arrived since the last call."""
        log = self.root / "pushed"
        names = set(log.read_text().splitlines()) if log.exists() else set()
        log.unlink(missing_ok=True)
        return names

    def shell_pid(self):
        """Of the latest shell, which a runner takes over."""
        return int((self.root / "pid").read_text())


def edit_manifest(folder, change):
    """Change the manifest and its checksum together, as another exporter might."""
    path, sums = folder / "manifest.json", folder / "SHA256SUMS"
    before, content = path.read_bytes(), json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))
    old, new = (hashlib.sha256(data).hexdigest() for data in (before, path.read_bytes()))
    sums.write_text(sums.read_text().replace(old, new))


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def sealed(change):
    return lambda folder: edit_manifest(folder, change)


def text_request(model, count):
    ids = torch.randint(20, 500, [count], generator=torch.Generator().manual_seed(count))
    axes = model.manifest.methods["embed"].inputs[1].shape[-1]
    return Request(ids, torch.arange(count).float()[:, None].repeat(1, axes), [])


def two_turns(model, engine, first, second, count, sampling):
    """Each answer's tokens, with the tokens then in the cache. The second turn reuses the first."""
    opening = model.request([first])
    answer = list(engine.generate(opening, count, sampling))
    record = [(answer, engine.used)]
    said = Turn("assistant", model.prompter.tokenizer.decode(answer, skip_special_tokens=True))
    request = model.request([first, said, second])
    held = (opening.ids.tolist() + answer)[: engine.used]
    pairs = zip(held, request.ids.tolist(), strict=False)
    kept = next((n for n, (old, new) in enumerate(pairs) if old != new), len(held))
    assert kept >= len(opening.ids) - 1
    answer = list(engine.generate(replace(request, kept=kept), count, sampling))
    assert engine.timings.prompt_tokens == len(request.ids) - kept
    return [*record, (answer, engine.used)]
