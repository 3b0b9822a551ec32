import json

import pytest
import torch
from command_support import inputs_for, photo, relative_l2
from safetensors.torch import load_file

import qnn_export
from qnn_export.evaluation.features import distance
from qnn_export.evaluation.vision import VisionRun, run_vision

SLOW = pytest.mark.slow


@pytest.fixture
def cat(tmp_path):
    photo().save(path := tmp_path / "cat.png")
    return path


def test_saved_embeddings_are_in_transformers_basis(bundle, float_model, command, cat, tmp_path):
    (exact, processor), out = float_model("qwen2_vl"), tmp_path / "seen.safetensors"
    pictures = [photo(), photo("coffee", (56, 84))]
    pictures[1].save(cup := tmp_path / "cup.png")
    arguments = "vision", bundle("qwen2_vl"), "--image", cat, "--image", cup, "--out", out
    assert command(*arguments).status == 0
    saved, result = load_file(out), json.loads(command(*arguments, "--compare", "--json").out)
    assert set(saved) == {"0.embeddings", "1.embeddings"}
    assert [each["method"] for each in result["pictures"]] == ["vision_80", "vision_24"]
    for n, picture in enumerate(pictures):
        inputs, name = inputs_for(processor, ("", picture)), f"{n}.embeddings"
        features = exact.model.visual(inputs["pixel_values"], inputs["image_grid_thw"])
        error = relative_l2(saved[name], features.pooler_output)
        stated = result["pictures"][n]["against_float"][name]
        assert error < 0.03 and stated["relative_l2"] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize(
    ("family", "on"),
    [
        ("qwen2_vl", "simulation"),
        ("qwen3_vl", "simulation"),
        pytest.param("qwen2_5_vl", "simulation", marks=SLOW),
        pytest.param("idefics3", "simulation", marks=SLOW),
        ("qwen2_vl", "emulator"),
    ],
)
def test_segments_end_where_transformers_does(bundle, command, cat, family, on):
    arguments = "vision", bundle(family), "--image", cat, "--segment-blocks", 1, "--on", on
    (picture,) = json.loads(command(*arguments, "--json").out)["pictures"]
    segments, whole = picture["segments"], picture["against_float"]
    assert len({tuple(each["parts"]) for each in segments}) == 4
    assert len(whole) == 1 + (family == "qwen3_vl")  # DeepStack
    for each in (*whole.values(), *(each[kind] for each in segments for kind in ("own", "total"))):
        assert 0 < each["relative_l2"] < 0.03 and each["not_finite"] == 0
    last = segments[-1]["total"]["relative_l2"]
    assert last == pytest.approx(whole["0.embeddings"]["relative_l2"], rel=0.02)
    if on == "emulator":
        assert max(each["simulation"]["relative_l2"] for each in segments) < 0.01


def test_segments_find_a_broken_block(bundle, cat, monkeypatch):
    from qnn_export.bundle.network import Network

    honest = Network.quantized

    def broken(network, part):
        quantized = honest(network, part)
        for weight in quantized.constants.values() if part == "vision.0" else ():
            if hasattr(weight, "scales"):
                weight.scales = weight.scales / 2
        return quantized

    monkeypatch.setattr(Network, "quantized", broken)
    result = run_vision(
        qnn_export.load(bundle("qwen2_vl")), [str(cat)], VisionRun(segment_blocks=1)
    )
    _, culprit, after, _ = result.pictures[0].segments
    assert culprit.parts == ["vision.0"] and culprit.own.relative_l2 > 0.1
    assert after.total.relative_l2 > 0.1 and after.own.relative_l2 < 0.03


def test_a_segment_holds_the_blocks_asked_for(bundle, command, cat):
    run = command("vision", bundle("qwen2_vl"), "--image", cat, "--segment-blocks", 8)
    header, *rows = run.out.split("\n\n")[1].splitlines()
    assert "own L2" in header and len(rows) == 3 and rows[1].startswith("vision.0 to vision.1 ")
    assert "Host times (simulation)" in run.err


def test_nan_is_counted_and_is_valid_json():
    apart = distance(torch.tensor([1.0, torch.nan, torch.inf]), torch.ones(3))
    assert apart.model_dump() == {"cosine": None, "relative_l2": None, "not_finite": 2}


def test_refusals(bundle, refusal, cat):
    assert "text model" in refusal("vision", bundle("llama"), "--image", cat, "--compare")
    assert "did not write it" in refusal("vision", bundle("qwen2_vl"), "--image", cat, "--out", cat)
