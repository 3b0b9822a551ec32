"""Each mistake gets one line from the command, before any work or download that it can spare."""

import errno
import fnmatch
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from checkpoints import edit_config, edit_json, edit_tensors, write

from qnn_export.models.source import find_source

UP, NAME = "model.layers.1.mlp.up_proj.weight", "someone/model"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Stands in for the hub: it serves the folder `hub.files`, or raises `hub.error`."""
    hub, snapshot = SimpleNamespace(files=None, error=None, served=[]), tmp_path / ("c0" * 20)

    def snapshot_download(name, revision, allow_patterns, ignore_patterns):
        if hub.error:
            raise hub.error
        assert name == NAME and revision in (None, snapshot.name)
        snapshot.mkdir(exist_ok=True)
        for path in hub.files.iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                hub.served.append(path.name)
                shutil.copy(path, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return hub


@pytest.fixture
def refused(refusal, tmp_path, monkeypatch):
    """The export's one line. Nothing is left behind."""
    monkeypatch.setenv("QNN_EXPORT_CACHE", str(tmp_path / "written" / "cache"))

    def run(model, *options):
        line = refusal("export", model, "--out", tmp_path / "written" / "out", *options)
        assert not (tmp_path / "written").exists()
        return line

    return run


@pytest.fixture
def refused_early(refused, hub):
    """The same, for a model on the hub whose weights must not be fetched."""

    def run(folder, *options):
        hub.files = folder
        line = refused(NAME, *options)
        assert not [name for name in hub.served if name.endswith(".safetensors")]
        return line

    return run


def rope(kind, **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, "factor": 2.0, **more}}


def mrope(**more):
    return {"rope_parameters": {"rope_type": "default", "mrope_section": [6, 5, 5], **more}}


WINDOW = {"layer_types": ..., "use_sliding_window": True, "sliding_window": 64}
# The family, the section of its config.json, the change, and the words that must be said.
FEATURES = [
    ("llama", None, {"model_type": "gemma3"}, "Unknown model type 'gemma3'"),
    ("llama", None, {"model_type": ...}, "Unknown model type"),
    *(("llama", None, rope(kind), repr(kind)) for kind in ("yarn", "dynamic", "longrope", "new")),
    ("qwen2", None, {"rope_scaling": {"type": "yarn", "factor": 4.0}}, "RoPE type 'yarn'"),
    ("qwen2_5_vl", None, {"rope_scaling": {"type": "yarn", "factor": 4.0}}, "RoPE type 'yarn'"),
    ("qwen3_vl", "text_config", rope("yarn"), "RoPE type 'yarn'"),
    ("qwen2_vl", "vision_config", rope("linear"), "'linear'"),
    ("llama", None, {"rope_scaling": "linear"}, "rope_scaling"),
    ("llama", None, rope("default", rope_theta=0.0), "RoPE settings"),
    ("llama", None, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ("qwen3", None, rope("default", partial_rotary_factor=0.5), "partial_rotary_factor"),
    ("qwen2", None, WINDOW | {"max_window_layers": 1}, "sliding window"),
    ("qwen3_vl", "text_config", WINDOW, "sliding window"),
    ("llama", None, {"sliding_window": 64}, "sliding window"),
    ("qwen3", None, {"layer_types": ["full_attention", "sliding_attention"]}, "sliding window"),
    ("qwen3", None, {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
    ("qwen3", None, {"is_causal": False}, "Bidirectional"),
    ("qwen3", None, {"model_type": "qwen3_moe", "num_experts": 8}, "experts"),
    ("qwen3_vl", "text_config", {"num_experts": 8}, "experts"),
    ("qwen2_vl", None, {"quantization_config": {"quant_method": "awq"}}, "already quantized"),
    ("qwen2", None, {"quantization": {"bits": 4}}, "already quantized"),
    ("llama", None, {"hidden_act": "relu2"}, "activation 'relu2'"),
    ("qwen2_vl", "vision_config", {"hidden_act": "mish"}, "activation 'mish'"),
    ("qwen2_vl", "vision_config", {"patch_size": [14, 7]}, "patch_size"),
    ("qwen2_vl", "text_config", mrope(mrope_section=[16, 24, 24]), "mrope_section"),
    ("qwen3_vl", "text_config", mrope(mrope_section=[8, 8]), "mrope_section"),
    ("qwen2_vl", "text_config", mrope(mrope_interleaved=True), "mrope_interleaved"),
    ("qwen3_vl", "text_config", mrope(mrope_interleaved=False), "mrope_interleaved"),
    ("qwen3_vl", "vision_config", {"deepstack_visual_indexes": [2]}, "deepstack_visual_indexes"),
    ("idefics3", "text_config", {"model_type": "qwen2"}, "qwen2 decoder"),
    ("llama", None, {"num_key_value_heads": 3}, "num_key_value_heads"),
    ("llama", None, {"num_hidden_layers": 0}, "num_hidden_layers"),
    ("llama", None, {"hidden_size": "wide"}, "hidden_size"),
    ("qwen2_vl", "vision_config", {"patch_size": 16}, "patch_size 14, but config.json has 16"),
    ("qwen2_vl", None, {"image_token_id": 9}, "image_token_id 5, but config.json has 9"),
    ("llama", None, {"intermediate_size": 2**24}, "past the HTP's"),
]


@pytest.mark.parametrize(("family", "section", "changes", "words"), FEATURES)
def test_config(own_checkpoint, refused_early, family, section, changes, words):
    folder = own_checkpoint(family)
    if section:
        inner = json.loads((folder / "config.json").read_text())[section] | changes
        changes = {section: {key: value for key, value in inner.items() if value is not ...}}
    edit_config(folder, **changes)
    assert words in refused_early(folder)


@pytest.mark.parametrize(
    ("family", "name", "content", "words"),
    [
        ("llama", "adapter_config.json", "{}", "unmerged adapter"),
        ("llama", "config.json", None, "no config.json"),
        ("llama", "config.json", '{"model_type": ', "not valid JSON"),
        ("llama", "tokenizer.json", None, "tokenizer"),
        ("qwen2", "tokenizer.json", None, "tokenizer"),
        ("llama", "chat_template.jinja", "{{ raise_exception('Not so') }}", "Not so"),
        ("qwen2_vl", "processor_config.json", None, "processor"),
        ("qwen2_vl", "chat_template.jinja", None, "no chat template"),
        ("qwen2_vl", "chat_template.jinja", "{{ 'A' + messages[0].content }}", "chat template"),
        ("qwen2_vl", "chat_template.jinja", "No picture here", "template"),
    ],
)
def test_small_files(own_checkpoint, refused_early, family, name, content, words):
    folder = own_checkpoint(family)
    if content is None:
        (folder / name).unlink()
    else:
        (folder / name).write_text(content)
    assert words in refused_early(folder)


@pytest.mark.parametrize(
    ("family", "options", "words"),
    [
        ("llama", "--soc SM9999", "Unknown SoC 'SM9999'"),
        ("llama", "--recipe w3a3", "Unknown recipe 'w3a3'"),
        ("llama", "--soc SM8350", "Use --recipe w4a16."),
        ("llama", "--soc SM8450 --recipe w8a16", "Use --recipe w4a16-lpbq."),
        ("qwen2_vl", "--soc SM8350 --recipe fp16", "Use --recipe w4a16-v68."),
        ("qwen2_vl", "--soc SM8450", "Use --recipe w4a16-v69."),
        ("llama", "--context 8192", "8192 is not"),
        ("llama", "--context 100", "multiple of 16"),
        ("llama", "--buckets 4x6", "text model"),
        ("llama", "--calibration nowhere.txt", "nowhere.txt"),
        *(
            ("qwen2_vl", f"--buckets={text}", "not ROWSxCOLUMNS")
            for text in ("", "12", "12x", "x16", "0x4", "-2x4", "4x6,", "2x2x2", "1.5x2")
        ),
        ("qwen2_vl", "--buckets 5x6", "multiples of 2"),
        ("qwen2_vl", "--buckets 100x100", "past the limit"),
        ("qwen2_vl", "--buckets 32x32 --context 256", "fill the context"),
        ("qwen2_vl", "--context 32", "fill the context"),
        ("idefics3", "--buckets 4x6", "only 64 patches"),
    ],
)
def test_options(checkpoint, refused_early, family, options, words):
    assert words in refused_early(checkpoint(family), *options.split())


def _set(name, value):
    return lambda tensors: tensors.update({name: value})


def _spoil(name, value):
    return lambda tensors: tensors[name].view(-1)[-1:].fill_(value)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tensors: tensors.pop(UP), f"lacks the tensor {UP}"),
        (lambda tensors: tensors.pop("lm_head.weight"), "lacks the tensor lm_head.weight"),
        (lambda tensors: tensors.pop("model.layers.0.self_attn.k_proj.bias"), "k_proj.bias"),
        (_set(UP, torch.zeros(128, 192)), f"{UP} has shape [128, 192]"),
        (_set(UP, torch.zeros(192, 128, dtype=torch.int8)), "already quantized (I8)"),
        (_set(UP, torch.zeros(192, 128, dtype=torch.float8_e4m3fn)), "already quantized"),
        (_set("model.layers.2.mlp.up_proj.weight", torch.zeros(1)), "layers.2.mlp.up_proj"),
        (_set("lm_head.bias", torch.zeros(640)), "lm_head.bias"),
        (_set("model.layers.0.mlp.up_proj.lora_A.weight", torch.zeros(1)), "unmerged adapter"),
        (_set("model.language_model.norm.weight", torch.ones(128)), "model.norm.weight twice"),
        (_spoil(UP, torch.nan), f"{UP} holds NaN or infinity"),
        (_spoil("model.embed_tokens.weight", -torch.inf), "embed_tokens.weight holds NaN"),
    ],
)
def test_tensors(own_checkpoint, refused, change, words):
    folder = own_checkpoint("llama")
    edit_tensors(folder, change)
    assert words in refused(folder)


@pytest.mark.parametrize("stated", ["<|im_end|>", [2, "end"], [[2]], 2.5])
def test_stop_tokens_that_are_not_numbers(own_checkpoint, refused, stated):
    folder = own_checkpoint("llama")
    edit_json(folder / "generation_config.json", eos_token_id=stated)
    assert "eos_token_id" in refused(folder)


def test_damaged_and_pickled_weights(own_checkpoint, refused):
    weights = own_checkpoint("llama") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert f"Cannot read {weights}" in refused(weights.parent)
    weights.rename(weights.with_name("pytorch_model.bin"))
    assert "Pickled" in refused(weights.parent)


def test_shards(tmp_path, refused):
    folder = write(tmp_path / "shards", "llama", max_shard_size="500KB")
    (lost := min(folder.glob("*.safetensors"))).unlink()
    assert lost.name in refused(folder)
    for places in ([], {UP: "../model.safetensors"}, {UP: 1}, {UP: "weights.bin"}):
        edit_json(folder / "model.safetensors.index.json", weight_map=places)
        assert "model.safetensors.index.json" in refused(folder)


def test_only_the_shards_in_the_index_are_fetched(tmp_path, hub):
    hub.files = tmp_path / "repository"
    hub.files.mkdir()
    for name in ("part[1].safetensors", "model.fp16.safetensors", "model.bin", "code.py"):
        (hub.files / name).touch()
    index = {"weight_map": {UP: "part[1].safetensors"}}
    (hub.files / "model.safetensors.index.json").write_text(json.dumps(index))
    find_source(NAME).with_weights()
    assert hub.served == ["model.safetensors.index.json", "part[1].safetensors"]


def _answered(status):
    error = OSError("Several\nlines")
    error.response = SimpleNamespace(status_code=status)
    return error


@pytest.mark.parametrize(
    ("error", "words"),
    [
        *((_answered(status), f"it answered {status}") for status in (401, 403, 404, 503)),
        (ConnectionError("No route"), "the network"),
        (OSError(errno.ENOSPC, "No space left on device"), "Make room"),
    ],
)
def test_a_hub_that_refuses(hub, refused, error, words):
    hub.error = error
    line = refused(NAME)
    assert NAME in line and words in line


def test_a_path_that_is_no_folder(checkpoint, refused, tmp_path):
    for path in (tmp_path / "absent", checkpoint("llama") / "model.safetensors"):
        assert "neither a folder nor a hub name" in refused(path)


def test_pictures_in_a_text_models_calibration(checkpoint, refused, tmp_path):
    (file := tmp_path / "own.jsonl").write_text('{"prompt": "What?", "image": "sample:moon"}')
    assert "text model" in refused(checkpoint("llama"), "--calibration", file)


def test_a_prompt_longer_than_the_context(bundle, refusal):
    line = refusal("generate", bundle("qwen2_vl"), "--prompt", "one two " * 200)
    assert "more than the context of 256" in line


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"model_type": "gemma3"}, [], "Unknown model type"),
        (rope("yarn"), [], "RoPE type"),
        ({}, ["--buckets", "12"], "ROWSxCOLUMNS"),
        ({}, ["--soc", "SM1"], "Unknown SoC"),
        ({}, ["--context", "7"], "multiple of 16"),
    ],
)
def test_refused_before_torch_is_imported(own_checkpoint, tmp_path, changes, options, words):
    edit_config(folder := own_checkpoint("llama"), **changes)
    script = "import sys, qnn_export.cli as cli; print(cli.main(), 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "export", folder, "--out", tmp_path / "out", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "1 False\n"
    (line,) = done.stderr.splitlines()
    assert words in line
