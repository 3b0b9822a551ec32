"""What every command shares: a quick start, one-line mistakes, and bundles that are checked."""

import json
import subprocess
import sys

import pytest
from checkpoints import edit_json

import qnn_export
from qnn_export import ExportError, cli


def test_help_imports_nothing_heavy():
    script = (
        "import contextlib, sys, qnn_export.cli as cli\n"
        "for name in cli.COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): cli.main([name, '--help'])\n"
        "heavy = {'torch', 'numpy', 'transformers', 'pydantic', 'PIL'}\n"
        "print(heavy & set(sys.modules), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == "set()\n"
    assert done.stdout.count("usage: qnn-export") == len(cli.COMMANDS)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("generate DIR", "--prompt"),
        ("generate DIR --prompt hi --max-new-tokens 0", "above zero"),
        ("eval DIR", "--text --cases"),
        ("eval DIR --text a --cases b", "not allowed with"),
        ("vision DIR --image a --segment-blocks half", "whole number"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_a_misspelt_command_is_one_line(capsys, arguments, words):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and "--help" in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("generate DIR --prompt hi --on phone", "Unknown target 'phone'"),
        ("generate DIR --prompt hi --on adb:", "Unknown target"),
        ("generate DIR --prompt hi --seed 3", "Add --temperature"),
        ("chat DIR --temperature 0 --top-k 5", "Add --temperature"),
        ("chat DIR", "is not a bundle"),
        ("eval DIR --cases a --windows 2", "only for --text"),
        ("eval DIR --text a --out b", "only for --cases"),
        ("vision DIR --image a", "nothing to do"),
    ],
)
def test_options_are_never_ignored(refusal, arguments, words):
    assert words in refusal(*arguments.split())


def test_verbose_shows_the_traceback(caplog):
    caplog.set_level("WARNING", "qnn_export")  # so that the level is put back afterwards
    with pytest.raises(ExportError, match="not a bundle"):
        cli.main(["chat", "absent", "--verbose"])


def _truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def _newer(path):
    edit_json(path, format=json.loads(path.read_text())["format"] + 1)


DAMAGE = [
    ("model.pte", _truncate, "model.pte is missing, truncated or altered"),
    ("model.pte", _flip_a_bit, "model.pte is missing, truncated or altered"),
    ("model.pte", lambda path: path.unlink(), "model.pte is missing"),
    ("host/decoder.1.safetensors", _truncate, "decoder.1.safetensors is missing, truncated"),
    ("host/tables.safetensors", _flip_a_bit, "tables.safetensors is missing, truncated"),
    ("processor/chat_template.jinja", _flip_a_bit, "chat_template.jinja is missing, truncated"),
    ("processor/added_tokens.json", lambda path: path.write_text("{}"), "added_tokens.json is"),
    ("manifest.json", _truncate, "manifest.json is damaged"),
    ("manifest.json", lambda path: path.write_text("[]"), "manifest.json is damaged"),
    ("manifest.json", lambda path: edit_json(path, context=512), "manifest.json is missing, trunc"),
    ("manifest.json", _newer, "Upgrade qnn-export"),
    ("SHA256SUMS", _truncate, "Copy or export the bundle again"),
    ("SHA256SUMS", lambda path: path.unlink(), "SHA256SUMS is missing"),
]


@pytest.mark.parametrize(("name", "damage", "words"), DAMAGE)
def test_a_damaged_bundle_is_refused_on_each_target(own_bundle, refusal, name, damage, words):
    damage((folder := own_bundle("llama")) / name)
    for target in ("simulation", "emulator"):
        assert words in refusal("generate", folder, "--prompt", "hi", "--on", target)
        with pytest.raises(ExportError, match=words):
            qnn_export.load(folder, on=target)


@pytest.mark.parametrize(
    "arguments", ["chat", "eval --text a", "eval --cases a", "vision --image a --compare", "report"]
)
def test_every_command_checks_its_bundle(own_bundle, refusal, arguments):
    _flip_a_bit((folder := own_bundle("llama")) / "host/head.safetensors")
    assert "head.safetensors is missing, truncated" in refusal(*arguments.split(), folder)
