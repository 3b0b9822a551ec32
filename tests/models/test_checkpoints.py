"""Checkpoints as people have them."""

import json
import re

import pytest
import torch
import transformers as hf
from checkpoints import (
    FAMILIES,
    add_custom_code,
    build,
    edit_config,
    edit_tensors,
    inputs_of,
    loader_of,
    reference,
    write,
)
from float_parts import float_logits, plan_of, prompter_of
from hub_configs import CONFIGS, PREPROCESSORS, use_hub_processor_files
from safetensors.torch import save_file

from qnn_export.htp.socs import find_soc
from qnn_export.models import load_family
from qnn_export.models.checkpoint import _usual_name
from qnn_export.models.piece import Stored
from qnn_export.pipeline.plan import Outline, choose_buckets
from qnn_export.recipes import DEFAULT_RECIPE, load_recipe
from qnn_export.runtime.prompts import Turn


def everything(folder):
    plan = plan_of(folder)
    parts = {part.name: plan.checkpoint.weights(part) for part in plan.parts}
    embedding = plan.checkpoint.read(plan.embedding)
    return parts | {"embedding": embedding, "frequencies": plan.frequencies}


def assert_same(folder, other):
    torch.testing.assert_close(everything(folder), everything(other), atol=0, rtol=0)
    assert load_family(folder).shape == load_family(other).shape


def assert_computes_as_transformers(folder, family):
    model, processor = reference(folder)
    inputs = inputs_of(family, processor, pictures=1)
    wanted = model(**inputs).logits
    torch.testing.assert_close(float_logits(folder, inputs), wanted, atol=2e-4, rtol=0)


@pytest.mark.parametrize("family", ["llama", "qwen3_vl"])
def test_shards(checkpoint, tmp_path, family):
    folder = write(tmp_path, family, max_shard_size="300KB")
    assert len(list(folder.glob("*.safetensors"))) > 3
    assert_same(folder, checkpoint(family))
    assert plan_of(folder).checkpoint.digest() == plan_of(checkpoint(family)).checkpoint.digest()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_types(tmp_path, dtype):
    stored = write(tmp_path / "stored", "qwen2_vl", build("qwen2_vl").to(dtype))
    widened = write(tmp_path / "widened", "qwen2_vl", build("qwen2_vl").to(dtype).float())
    assert_same(stored, widened)
    assert plan_of(stored).checkpoint.digest() != plan_of(widened).checkpoint.digest()


@pytest.mark.parametrize("family", FAMILIES)
def test_names_as_transformers_5_has_them_in_memory(checkpoint, own_checkpoint, family):
    folder = own_checkpoint(family)
    tensors = {name: value.clone() for name, value in build(family).state_dict().items()}
    save_file(tensors, folder / "model.safetensors")
    assert_same(folder, checkpoint(family))


@pytest.mark.parametrize(
    ("family", "renames"),
    [
        ("qwen2_vl", [(r"^model\.language_model", "model"), (r"^model\.visual", "visual")]),
        ("qwen2", [(r"^model\.", "")]),
    ],
)
def test_older_names(checkpoint, own_checkpoint, family, renames):
    folder, tensors = own_checkpoint(family), {}
    for name, value in build(family).state_dict().items():
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        tensors[name] = value.clone()
    del tensors["lm_head.weight"]
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(16)
    save_file(tensors, folder / "model.safetensors")
    assert_same(folder, checkpoint(family))


@pytest.mark.parametrize("family", ["llama3", "qwen2_vl", "qwen2_5_vl"])
def test_old_flat_config(checkpoint, own_checkpoint, family):
    folder = own_checkpoint(family)
    config = json.loads((folder / "config.json").read_text())
    flat = config.pop("text_config", {}) | config
    rope = flat.pop("rope_parameters")
    flat["rope_theta"] = rope.pop("rope_theta")
    if family != "llama3":
        rope = {"type": "mrope", "mrope_section": rope["mrope_section"]}
        del flat["layer_types"], flat["vision_config"]["rope_parameters"]
        flat |= {"sliding_window": 8, "use_sliding_window": False, "max_window_layers": 1}
    (folder / "config.json").write_text(json.dumps(flat | {"rope_scaling": rope}))
    assert_same(folder, checkpoint(family))


def test_linear_rope(own_checkpoint):
    folder = own_checkpoint("llama")
    rope = {"type": "linear", "factor": 4.0}
    edit_config(folder, rope_parameters=..., rope_scaling=rope, rope_theta=300.0)
    assert_computes_as_transformers(folder, "llama")


@pytest.mark.parametrize("level", ["top", "text"])
@pytest.mark.parametrize("family", ["qwen2_vl", "qwen3_vl", "idefics3"])
def test_tied_at_either_level(own_checkpoint, family, level):
    folder = own_checkpoint(family)
    text = json.loads((folder / "config.json").read_text())["text_config"]
    text["tie_word_embeddings"] = level == "text"
    edit_config(folder, tie_word_embeddings=level == "top" or ..., text_config=text)
    edit_tensors(folder, lambda tensors: tensors.pop("lm_head.weight", None))
    weights = everything(folder)
    assert torch.equal(weights["head"]["slices/0/weight"], weights["embedding"])


def test_a_stored_head_wins_over_the_tie_as_in_transformers(own_checkpoint):
    folder = own_checkpoint("llama")
    edit_config(folder, tie_word_embeddings=True)
    assert_computes_as_transformers(folder, "llama")


def test_a_vocabulary_of_several_head_slices_and_far_past_the_tokenizer(tmp_path):
    folder = write(tmp_path, "qwen3", build("qwen3", vocab_size=8200))
    assert len(plan_of(folder).head.piece.slices) == 2
    assert_computes_as_transformers(folder, "qwen3")


@pytest.mark.parametrize("name", CONFIGS)
def test_hub_config(tmp_path, name):
    """At full size, with no weights: the same tensors and angles as transformers' model."""
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
    family = load_family(tmp_path)
    outline = Outline(family, load_recipe(DEFAULT_RECIPE), 1024, {"model.embed_tokens.weight"})
    outline.check_device_limits(find_soc("SM8650"), choose_buckets([], family, 1024))
    config = hf.AutoConfig.from_pretrained(tmp_path)
    with torch.device("meta"):
        model = loader_of(config).from_config(config)
    ours = [each for part in outline.parts for each in part.tensors().values()]
    ours += [outline.embedding, outline.position_table]
    assert {each.name: each.shape for each in ours if isinstance(each, Stored)} == {
        _usual_name(key): tuple(value.shape) for key, value in model.named_parameters()
    }

    rotary = type(model.get_decoder().rotary_emb)(config.get_text_config())
    torch.manual_seed(0)
    positions = torch.randint(4096, (50, len(outline.frequencies)))
    _, sin = rotary(torch.zeros(1), positions.T[:, None] if family.tower else positions.T)
    angles = positions.float() @ outline.frequencies
    torch.testing.assert_close(angles.sin().repeat(1, 2), sin[0], atol=1e-3, rtol=0)
    stated = CONFIGS[name].get("text_config", CONFIGS[name])
    assert family.text.rope_parameters["rope_theta"] == stated["rope_theta"]
    assert family.shape.eps == stated["rms_norm_eps"]


@pytest.mark.parametrize("family", PREPROCESSORS)
def test_hub_processor_files_survive_saving_in_a_bundle(own_checkpoint, tmp_path, family):
    folder = use_hub_processor_files(own_checkpoint(family), family)
    assert_computes_as_transformers(folder, family)
    before = prompter_of(folder)
    before.processor.save_pretrained(tmp_path / "saved")
    after = type(before)(tmp_path / "saved", before.family, before.table)
    outputs = [
        each.chat([Turn("user", "What is it?", [each.fit("sample:cat", 4096)])])
        for each in (before, after)
    ]
    torch.testing.assert_close(*outputs, atol=0, rtol=0)


def test_a_template_that_only_the_tokenizer_has(checkpoint, own_checkpoint):
    folder = use_hub_processor_files(own_checkpoint("qwen2_vl"), "qwen2_vl")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings |= json.loads((folder / "chat_template.json").read_text())
    (folder / "chat_template.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    turns = [Turn("user", "Hello")]
    wanted = prompter_of(checkpoint("qwen2_vl")).chat(turns)["input_ids"]
    assert torch.equal(prompter_of(folder).chat(turns)["input_ids"], wanted)


@pytest.mark.parametrize("family", ["llama", "qwen2_vl", "idefics3"])
def test_a_checkpoints_code_is_never_run(checkpoint, own_checkpoint, tmp_path, family):
    add_custom_code(folder := own_checkpoint(family), witness := tmp_path / "ran")
    prompter_of(folder).rehearse()
    assert_same(folder, checkpoint(family))
    assert not witness.exists()
