"""An export copes with the outliers of real Qwen models, or says where it cannot."""

import checkpoints
import pytest
import torch
from checkpoints import inputs_of, kl

import qnn_export
from qnn_export.inputs.calibration import read_calibration
from qnn_export.inputs.pictures import open_picture
from qnn_export.pipeline.export import export_model

UNDEFENDED = 'extends = "{}"\nrotate = false\nbudget = 0\n'


@torch.no_grad()
def plant_in_decoder(model, token):
    """`token` alone wakes one neuron, which makes it 10,000 times the others. Keys get a bias."""
    layer, embedding = model.model.layers[0], model.model.embed_tokens.weight
    embedding[:, 0], embedding[token, 0] = 0, 30
    layer.self_attn.o_proj.weight[0] = layer.self_attn.o_proj.bias[0] = 0
    for projection in (layer.mlp.gate_proj, layer.mlp.up_proj):
        projection.weight[0], projection.weight[0, 0] = 0, 30
    layer.mlp.down_proj.weight[:, 0], layer.mlp.down_proj.weight[1, 0] = 0, 0.1
    for each in model.model.layers:
        each.self_attn.k_proj.bias.view(-1, 2, 16)[..., -1] = 400  # on the slowest rotary pair


@torch.no_grad()
def plant_in_tower(model):
    """A fifth of the patches wake one neuron, which takes a channel past the range of fp16."""
    mlp, seen = model.model.visual.blocks[0].mlp, []
    hook = mlp.fc1.register_forward_hook(lambda *call: seen.append(call[-1][:, 0]))
    names = {name for sample in read_calibration(None) for name in sample.images}
    pictures = [open_picture(name).resize((224, 168)) for name in sorted(names)]
    inputs = checkpoints.processor_of("qwen2_vl").image_processor(pictures, return_tensors="pt")
    model.model.visual(inputs["pixel_values"], inputs["image_grid_thw"])
    hook.remove()
    threshold = seen[0].quantile(0.8)
    gain = 1000 / (seen[0].max() - threshold)
    mlp.fc1.weight[0] *= gain
    mlp.fc1.bias[0] = (mlp.fc1.bias[0] - threshold) * gain
    mlp.fc2.weight[:, 0], mlp.fc2.weight[1, 0] = 0, 100


@pytest.fixture(scope="module")
def loud_decoder(tmp_path_factory):
    model = checkpoints.build("llama")
    plant_in_decoder(model, checkpoints.tokenizer()(".")["input_ids"][0])
    return checkpoints.write(tmp_path_factory.mktemp("decoder"), "llama", model)


@pytest.fixture(scope="module")
def loud_tower(tmp_path_factory):
    model = checkpoints.build("qwen2_vl")
    plant_in_tower(model)
    return checkpoints.write(tmp_path_factory.mktemp("tower"), "qwen2_vl", model)


def widened(manifest):
    return {part.name for part in manifest.parts if part.widened}


def test_outliers_in_the_decoder_are_widened(loud_decoder, tmp_path):
    model, processor = checkpoints.reference(loud_decoder)
    inputs = inputs_of("llama", processor)
    wanted = model(**inputs, output_hidden_states=True)
    peaks = wanted.hidden_states[1].abs().amax(-1)
    assert peaks.max() > 3000 * peaks.median()

    recipe = tmp_path / "roomy.toml"  # one of two layers is more than the usual budget allows
    recipe.write_text('extends = "w8a16"\nbudget = 1.5\n')
    manifest = export_model(str(loud_decoder), tmp_path / "out", recipe=recipe, context=256)

    assert "decoder.0" in widened(manifest)
    assert kl(wanted.logits, qnn_export.load(tmp_path / "out", "emulator").logits(**inputs)) < 0.01


def test_outliers_in_the_tower_are_widened(loud_tower, tmp_path):
    model, processor = checkpoints.reference(loud_tower)
    inputs, peaks = inputs_of("qwen2_vl", processor, pictures=2), []
    block = model.model.visual.blocks[0]
    block.register_forward_hook(lambda *call: peaks.append(call[-1].abs().amax(-1)))
    wanted = model(**inputs).logits
    assert peaks[0].max() > 3000 * peaks[0].median()

    recipe = tmp_path / "roomy.toml"
    recipe.write_text('extends = "w8a16"\nbudget = 0.5\n')
    settings = {"recipe": recipe, "context": 256, "buckets": "8x10"}
    manifest = export_model(str(loud_tower), tmp_path / "out", **settings)

    assert "vision.0" in widened(manifest)
    assert kl(wanted, qnn_export.load(tmp_path / "out", "emulator").logits(**inputs)) < 0.01


@pytest.mark.parametrize(("loud", "part"), [("loud_decoder", "decoder"), ("loud_tower", "vision")])
def test_a_collapse_is_an_error_that_names_the_layer(request, loud, part, tmp_path):
    recipe = tmp_path / "undefended.toml"
    recipe.write_text(UNDEFENDED.format("w8a16"))
    source = str(request.getfixturevalue(loud))

    with pytest.raises(qnn_export.ExportError, match=rf"collapses.*comes from {part}\.[01] "):
        export_model(source, tmp_path / "out", recipe=recipe, context=256)
    assert not (tmp_path / "out").exists()
