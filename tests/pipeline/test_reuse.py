"""What a second export takes from the cache, and what it must not."""

import json

import pytest
from checkpoints import edit_config, edit_tensors, inputs_of, kl, reference
from PIL import Image

import qnn_export
from qnn_export.bundle.compiler import Compiler
from qnn_export.bundle.folder import open_bundle
from qnn_export.htp.worker import Worker
from qnn_export.pipeline.export import export_model
from qnn_export.pipeline.quantize import Quantization

FAMILY = "qwen2_vl"
UP = "model.layers.1.mlp.up_proj.weight"


class Reached(BaseException):
    pass


@pytest.fixture
def folder(own_checkpoint):
    return own_checkpoint(FAMILY)


@pytest.fixture
def export(bundle, folder, tmp_path):
    """Exports a copy of the shared bundle's checkpoint, with its settings unless told others."""
    context = open_bundle(bundle(FAMILY)).manifest.context
    settings = {"recipe": "w8a16", "context": context, "buckets": "4x6,8x10"}
    return lambda **changes: export_model(str(folder), tmp_path / "out", **settings | changes)


@pytest.fixture
def first_work(export, monkeypatch):
    """Stops an export at the first thing that it does not find in the cache, and names that."""
    call = Worker.call

    def quantize(*_):
        raise Reached("quantize")

    def unless_compiling(worker, function, *arguments):
        if function == "compile_context":
            raise Reached(f"compile {' '.join(arguments[1])}")
        return call(worker, function, *arguments)

    def run(**changes):
        with monkeypatch.context() as patch:
            patch.setattr(Quantization, "_quantize", quantize)
            patch.setattr(Worker, "call", unless_compiling)
            try:
                export(**changes)
            except Reached as work:
                return str(work)
        return None

    return run


def test_a_moved_checkpoint_and_a_renamed_recipe_need_no_work(first_work, bundle, tmp_path):
    (recipe := tmp_path / "mine.toml").write_text('extends = "w8a16"')
    assert first_work(recipe=recipe) is None
    assert (tmp_path / "out/model.pte").read_bytes() == (bundle(FAMILY) / "model.pte").read_bytes()


def test_another_soc_only_compiles(first_work):
    assert first_work(soc="SM8750") == "compile prefill decode"


def test_another_bucket_only_compiles_the_tower(first_work):
    assert first_work(buckets="4x6,6x6") == "compile vision_24 vision_36"


def test_another_qnn_version_compiles_again(first_work, monkeypatch):
    monkeypatch.setattr(Compiler, "version", "v9.99")
    assert first_work() == "compile prefill decode"


def test_one_changed_weight_quantizes_again(first_work, folder):
    edit_tensors(folder, lambda tensors: tensors[UP][-1, -1].add_(1e-6))
    assert first_work() == "quantize"


def test_a_changed_config_quantizes_again(first_work, folder):
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_config(folder, text_config=text | {"rms_norm_eps": 1e-3})
    assert first_work() == "quantize"


def test_another_context_quantizes_again(first_work):
    assert first_work(context=128) == "quantize"


@pytest.mark.parametrize(
    "change", ["rotate = false", "budget = 0.2", '[[rules]]\nrole = "head"\nweights = "int4"']
)
def test_a_changed_recipe_of_the_same_name_quantizes_again(first_work, tmp_path, change):
    (recipe := tmp_path / "w8a16.toml").write_text(f'extends = "w8a16"\n{change}')
    assert first_work(recipe=recipe) == "quantize"


def test_calibration_counts_by_its_content(first_work, tmp_path, monkeypatch):
    """Each set gets an entry of its own, though the files' names stay the same."""
    monkeypatch.setenv("QNN_EXPORT_CACHE", str(cache := tmp_path / "cache"))
    sets = [("What?", "red"), ("What?", "red"), ("Why?", "red"), ("Why?", "blue")]
    entries = []
    for prompt, colour in sets:
        Image.new("RGB", (56, 56), colour).save(tmp_path / "own.png")
        (tmp_path / "own.jsonl").write_text(json.dumps({"prompt": prompt, "image": "own.png"}))
        assert first_work(calibration=tmp_path / "own.jsonl") == "quantize"
        entries.append(len(list(cache.glob("quantized-*"))))
    assert entries == [1, 1, 2, 3]


def test_a_fine_tune_never_meets_its_base_models_contexts(export, bundle, folder, tmp_path):
    edit_tensors(folder, lambda tensors: tensors[UP].mul_(-3))
    export()
    tuned, processor = reference(folder)
    inputs = inputs_of(FAMILY, processor, repeats=1)
    before, after = (
        kl(tuned(**inputs).logits, qnn_export.load(each, "emulator").logits(**inputs))
        for each in (bundle(FAMILY), tmp_path / "out")
    )
    assert after < 0.01 < 0.1 < before
