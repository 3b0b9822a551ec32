"""What the runner's tests share: stand-in phones, and a conversation to hold on any engine."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import torch

from qnn_export.runtime.prompts import Turn
from qnn_export.runtime.request import Request

RUNNER_SOURCE = Path(__file__).parents[2] / "runner"
AWKWARD = """it's "a b" $(touch oops) `touch oops`; é"""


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
