"""Whole commands through the stand-in adb, against the Python loop on the emulator."""

import io
import json
import logging
import shutil
import sys
from pathlib import Path

import pytest
from phone_support import AWKWARD, flip_a_bit, rewrite, run, sealed
from PIL import Image
from safetensors.torch import load_file
from skimage import data

from qnn_export import cli
from qnn_export.commands.terminal import printable
from qnn_export.evaluation.features import see, view_of
from qnn_export.evaluation.text import evaluate_text

PICTURE, SERIAL = f"{AWKWARD}.png", f"{AWKWARD}:5555"


@pytest.fixture
def command(twin, phones, kit, tmp_path, monkeypatch, capfd):
    """`command(name, *options)` gives what it prints. Every name that it meets is awkward."""
    folder = shutil.copytree(twin("qwen2_vl"), tmp_path / f"bundle {AWKWARD}")
    Image.fromarray(data.chelsea()).resize((84, 56)).save(tmp_path / PICTURE)
    monkeypatch.setenv("QNN_EXPORT_RUNNER", str(shutil.copytree(kit, tmp_path / AWKWARD)))
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    monkeypatch.chdir(tmp_path)
    phones.attach("other", SERIAL)

    def main(name, *options):
        capfd.readouterr()
        assert cli.main([name, str(folder), *options, "--on", f"adb:{SERIAL}"]) == 0
        return capfd.readouterr()

    yield main
    logging.disable(logging.NOTSET)
    assert not list(tmp_path.rglob("oops"))


def test_generate(command, emulated):
    printed = command("generate", "--prompt", AWKWARD, "--image", PICTURE, "--max-new-tokens", "4")
    wanted = emulated("qwen2_vl").generate(AWKWARD, [PICTURE], 4)
    assert wanted.strip()
    assert printed.out == printable(wanted) + "\n"
    assert "Phone times: vision" in printed.err


def test_chat(command, emulated, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{AWKWARD}\n/image {PICTURE}\nAnd this?\n"))
    printed = command("chat", "--max-new-tokens", "4", "--temperature", "1", "--seed", "3")
    chat = emulated("qwen2_vl").chat(4, temperature=1, seed=3)
    wanted = chat.generate(AWKWARD), chat.generate("And this?", [PICTURE])
    assert printed.out == "".join(printable(answer) + "\n" for answer in wanted)
    assert printed.err.count("more reused") == 1


def test_eval_cases(command, emulated):
    cases = Path(f"{AWKWARD}.jsonl")
    cases.write_text(json.dumps({"case_id": "a", "image_file": PICTURE, "prompt": AWKWARD}))
    printed = command("eval", "--cases", str(cases), "--max-new-tokens", "4", "--json")
    (case,) = json.loads(printed.out)["cases"]
    assert case["quantized_answer"]["text"] == emulated("qwen2_vl").generate(AWKWARD, [PICTURE], 4)


@pytest.mark.slow
def test_eval_text(command, emulated):
    text = Path(f"{AWKWARD}.txt")
    text.write_text("The phone has one cache, and the host has the float model. " * 2)
    scores = json.loads(command("eval", "--text", str(text), "--json").out)
    wanted = evaluate_text(emulated("qwen2_vl"), text, 1, None)
    assert scores["perplexity"] == pytest.approx(wanted.perplexity, rel=1e-3)


def test_vision(command, emulated):
    command("vision", "--image", PICTURE, "--out", "rows.safetensors")
    model = emulated("qwen2_vl")
    wanted = see(model, view_of(model, PICTURE).tile).rows["x"]
    assert load_file("rows.safetensors")["0.embeddings"].equal(wanted)


@pytest.mark.slow
def test_the_operator_suite(phones, tmp_path):
    suite = Path(__file__).parents[1] / "operators" / "test_operators.py"
    options = ["-k", "test_operator and add-w8a16", "--basetemp", tmp_path / "suite"]
    assert " passed" in run(sys.executable, "-m", "pytest", suite, *options, "--device", "SERIAL")
    assert any(name.endswith(".pte") for name in phones.pushed())


DAMAGE = [
    (rewrite("model.pte", lambda data: data[:-1]), "model.pte is missing, truncated or altered"),
    (rewrite("model.pte", flip_a_bit), "model.pte is missing, truncated or altered"),
    (rewrite("host/head.safetensors", flip_a_bit), "head.safetensors is missing, truncated"),
    (rewrite("processor/tokenizer.json", lambda data: b""), "tokenizer.json is missing, truncated"),
    (rewrite("manifest.json", lambda data: data[:99]), "manifest.json is damaged"),
    (rewrite("manifest.json", lambda data: data.replace(b": 256", b": 255")), "or altered"),
    (rewrite("SHA256SUMS", lambda data: data[:50]), "SHA256SUMS is damaged"),
    (sealed(lambda m: m.update(format=2)), "has bundle format 2, newer than this release's 1"),
    (sealed(lambda m: m.pop("caches")), "manifest.json is malformed at caches"),
]


@pytest.mark.parametrize("target", ["simulation", "emulator", "adb"])
@pytest.mark.parametrize(("damage", "message"), DAMAGE)
def test_every_target_refuses_a_damaged_bundle(
    twin, phones, refusal, tmp_path, target, damage, message
):
    folder = shutil.copytree(twin("qwen2_vl"), tmp_path / AWKWARD)
    damage(folder)
    assert message in refusal("generate", folder, "--prompt", "Hello", "--on", target)
    assert phones.pushed() == set()
