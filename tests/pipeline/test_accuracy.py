"""An export copes with the outliers of real Qwen models, or says where it cannot."""

import checkpoints
import pytest
from checkpoints import inputs_of, kl
from outliers import write_loud_decoder, write_loud_tower

import qnn_export
from qnn_export.pipeline.export import export_model

UNDEFENDED = 'extends = "{}"\nrotate = false\nbudget = 0\n'


@pytest.fixture(scope="module")
def loud_decoder(tmp_path_factory):
    return write_loud_decoder(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def loud_tower(tmp_path_factory):
    return write_loud_tower(tmp_path_factory.mktemp("tower"))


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
