import json
import math
import shutil
from types import SimpleNamespace

import pytest
import torch
from checkpoints import edit_tensors, kl, tokenizer
from tokenizers import processors

import qnn_export
from qnn_export.evaluation.text import split_windows

TEXT = "The ferry left at 6:40, with 212 passengers and a crate of oranges. 猫 naïve!\n" * 13


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "text.txt").write_text(TEXT)
    return path


@pytest.mark.parametrize("family", ["llama", "qwen2_vl"])
def test_the_figures_are_those_of_transformers(bundle, float_model, command, file, family):
    status, out, _ = command("eval", bundle(family), "--text", file, "--json")
    result, model, exact = json.loads(out), qnn_export.load(bundle(family)), float_model(family)[0]
    windows = torch.tensor([tokenizer().encode(TEXT)]).split(256, dim=1)
    assert (status, result["windows"], result["whole_file"]) == (0, 3, True) and len(windows) == 3
    theirs = torch.cat([exact(input_ids=ids).logits[0] for ids in windows])
    ours = torch.cat([model.logits(input_ids=ids)[0] for ids in windows])
    assert result["tokens"] == len(theirs)
    assert result["kl"] == pytest.approx(kl(theirs, ours), rel=0.01) and result["kl"] < 0.01
    assert result["top1"] == pytest.approx((theirs.argmax(1) == ours.argmax(1)).double().mean())

    labels = torch.cat([torch.cat([ids[0, 1:], torch.tensor([-100])]) for ids in windows])
    for name, logits in (("perplexity", ours), ("float_perplexity", theirs)):
        loss = torch.nn.functional.cross_entropy(logits, labels)
        assert result[name] == pytest.approx(math.exp(loss), rel=1e-5)


def test_the_emulator_scores_as_the_simulation_does(bundle, command, file):
    arguments = "eval", bundle("qwen2_vl"), "--text", file, "--windows", 1, "--json", "--on"
    simulated, emulated = (
        json.loads(command(*arguments, on).out) for on in ("simulation", "emulator")
    )
    assert [emulated[key] for key in ("target", "tokens", "whole_file")] == ["emulator", 256, False]
    assert emulated["kl"] != simulated["kl"]
    assert emulated["kl"] == pytest.approx(simulated["kl"], rel=0.1)


def test_it_says_when_it_read_only_the_start(bundle, command, file):
    arguments = "eval", bundle("llama"), "--text", file, "--windows"
    assert "512 in 2 window(s) (the start of the file" in command(*arguments, 2).out
    assert "in 3 window(s) (the whole file)" in command(*arguments, "all").out


@pytest.mark.parametrize("begins", [False, True])
def test_windows_hold_the_whole_texts_tokens(begins):
    """Only the start of a long file is tokenized, however many characters its tokens have."""
    words, long = tokenizer(), "supercalifragilisticexpialidocious"
    words.add_tokens([long])
    if begins:
        words.bos_token = "<|endoftext|>"
        words.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
        )
    text, step = f"{long} " * 500, 16 - begins
    ids = words.encode(text, add_special_tokens=False)
    windows = split_windows(text, SimpleNamespace(tokenizer=words, literal=str), 16, 3)
    wanted = [[0] * begins + ids[n * step : (n + 1) * step] for n in range(3)]
    assert [window.tolist() for window in windows] == wanted


@pytest.mark.parametrize(
    ("content", "words"), [(b"a", "under two tokens"), (b"caf\xe9", "UTF-8"), (None, "text.txt")]
)
def test_unusable_text(bundle, refusal, tmp_path, content, words):
    if content:
        (tmp_path / "text.txt").write_bytes(content)
    assert words in refusal("eval", bundle("llama"), "--text", tmp_path / "text.txt")


def test_the_float_model_must_be_the_exported_one(bundle, own_checkpoint, command, refusal, file):
    arguments, moved = ("eval", bundle("llama"), "--text", file), own_checkpoint("llama")
    assert command(*arguments, "--source", moved).out == command(*arguments).out
    edit_tensors(moved, lambda tensors: tensors["model.norm.weight"][0].add_(0.01))
    assert "not those that this bundle was exported from" in refusal(*arguments, "--source", moved)
    shutil.rmtree(moved)
    assert "neither a folder nor a hub name" in refusal(*arguments, "--source", moved)
