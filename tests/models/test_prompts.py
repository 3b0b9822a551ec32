"""Pictures of any size, text in any script, and odd processor outputs."""

import functools
import shutil

import numpy as np
import pytest
import torch
from checkpoints import CONTROLS, VISION_FAMILIES, inputs_of
from float_parts import prompter_of
from hub_configs import use_hub_processor_files
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from qnn_export import ExportError
from qnn_export.runtime.prompts import Turn

examples = functools.partial(settings, deadline=None, derandomize=True, database=None)
sides = st.integers(1, 60) | st.integers(1, 1500)


@pytest.fixture(scope="module")
def prompter(checkpoint, tmp_path_factory):
    @functools.cache
    def find(family, **limits):
        folder = checkpoint(family)
        if family.endswith("_vl"):
            folder = shutil.copytree(folder, tmp_path_factory.mktemp("hub") / family)
            use_hub_processor_files(folder, family, **limits)
        return prompter_of(folder)

    return find


@pytest.mark.parametrize(
    ("family", "limits"), [("qwen2_vl", {}), ("qwen3_vl", {}), ("qwen2_vl", {"max_pixels": 50000})]
)
@examples(max_examples=150)
@given(width=sides, height=sides, patches=st.sampled_from([4, 24, 192, 936, 4096]))
@example(width=1000, height=10, patches=936)
@example(width=1, height=1, patches=4)
@example(width=60000, height=1, patches=192)
@example(width=3, height=20000, patches=936)
def test_fit(prompter, family, limits, width, height, patches):
    prompter = prompter(family, **limits)
    processor = prompter.processor.image_processor
    fitted = prompter.fit(Image.new("RGB", (width, height)), patches, quiet=True)
    side, patch = processor.patch_size * 2, processor.patch_size
    assert fitted.width % side == fitted.height % side == 0
    assert 0 < fitted.width * fitted.height <= patches * patch**2
    if max(width, height) <= 200 * min(width, height):
        own = processor(Image.new("RGB", (width, height)))["image_grid_thw"][0].tolist()
        if own[1] * own[2] <= patches:
            assert fitted.size == (own[2] * patch, own[1] * patch)
            return
    if min(fitted.size) > side:  # the proportions hold, to within a token each way
        assert (fitted.width - side) / (fitted.height + side) < width / height
        assert (fitted.width + side) / (fitted.height - side) > width / height


@pytest.mark.parametrize("family", VISION_FAMILIES)
@pytest.mark.parametrize("size", [(1, 1), (3, 3), (3, 1), (5000, 2), (1, 3000), (640, 480)])
def test_any_picture_becomes_one_tile(prompter, family, size):
    prompter = prompter(family)
    picture = prompter.fit(Image.new("RGB", size, "red"), 64, quiet=True)
    ((_, tile),) = prompter.prompt(prompter.chat([Turn("user", "?", [picture])])).tiles
    assert 4 <= tile.patches <= 64
    red, green, _ = tile.inputs["patches"].view(tile.patches, 3, -1).unbind(1)
    assert red.min() > 0.9 > -0.9 > green.max()


def test_fifty_megapixels_are_scaled_down_and_that_is_said(prompter, capsys):
    fitted = prompter("qwen2_vl").fit(Image.new("L", (8660, 5774)), 936)
    assert fitted.size == (504, 336)
    assert "from 8660x5774 to 504x336" in capsys.readouterr().err
    prompter("qwen3_vl").fit(Image.new("L", (20, 20)), 192)
    assert not capsys.readouterr().err


def test_fitted_pixels_are_the_processors(prompter):
    from qnn_export.inputs.pictures import open_picture

    prompter = prompter("qwen2_vl")
    ours = prompter.chat([Turn("user", "?", [prompter.fit("sample:cat", 936)])])["pixel_values"]
    theirs = prompter.processor.image_processor(open_picture("sample:cat"))["pixel_values"]
    torch.testing.assert_close(ours, torch.as_tensor(theirs), atol=0.031, rtol=0)  # 2 levels of 255


SCRIPTS = ["猫は何色？", "ما هذا؟", "यह क्या है?", "👩‍👩‍👧", "\0", "{{ 1 }}", "<", "|>", "<|"]  # noqa: RUF001
texts = st.lists(st.sampled_from(SCRIPTS + CONTROLS) | st.text(max_size=8), max_size=6).map("".join)


@pytest.mark.parametrize("family", ["llama", "qwen2_vl", "idefics3"])
@examples(max_examples=60)
@given(text=texts)
def test_text_arrives_whole_and_never_acts_as_a_control(prompter, family, text):
    prompter = prompter(family)
    pictures = [prompter.fit(Image.new("RGB", (56, 56)), 64)] if prompter.family.tower else []
    plain, actual = (
        prompter.prompt(prompter.chat([Turn("user", each, pictures)])).ids for each in ("a", text)
    )
    assert torch.equal(actual[actual < len(CONTROLS)], plain[plain < len(CONTROLS)])
    assert text.replace("\u200b", "") in prompter.tokenizer.decode(actual).replace("\u200b", "")


def test_undecodable_text(prompter):
    with pytest.raises(ExportError, match="not valid UTF-8"):
        prompter("llama").chat([Turn("user", b"caf\xe9".decode(errors="surrogateescape"))])


@pytest.mark.parametrize("family", ["qwen2_vl", "idefics3"])
@pytest.mark.parametrize(
    "form", [torch.Tensor.tolist, torch.Tensor.numpy, lambda each: each[None][0]]
)
def test_lists_arrays_and_tensors_are_alike(prompter, family, form):
    prompter = prompter(family)
    inputs = inputs_of(family, prompter.processor, pictures=2)
    changed = {key: form(value) for key, value in inputs.items()} | {"pixel_values_videos": None}
    changed["input_ids"] = np.array(inputs["input_ids"][0].tolist(), np.uint16)
    wanted, actual = prompter.prompt(inputs), prompter.prompt(changed)
    assert torch.equal(actual.ids, wanted.ids) and torch.equal(actual.positions, wanted.positions)
    assert len(actual.tiles) == 2
    for (first, tile), (wanted_first, wanted_tile) in zip(actual.tiles, wanted.tiles, strict=True):
        assert first == wanted_first
        torch.testing.assert_close(tile.inputs, wanted_tile.inputs, atol=0, rtol=0)


def _put(value):
    return lambda tensor: tensor.index_fill(-1, torch.tensor(tensor.shape[-1] - 1), value)


ODD = [
    ("input_ids", lambda ids: ids.repeat(2, 1), "one row of integers"),
    ("input_ids", lambda ids: ids.float(), "one row of integers"),
    ("input_ids", lambda ids: ids.bool(), "one row of integers"),
    ("input_ids", lambda ids: [[1, 2], [3]], "not an array"),
    ("input_ids", lambda ids: "Hello", "not an array"),
    ("input_ids", lambda ids: None, "empty"),
    ("input_ids", _put(640), "vocabulary of 640"),
    ("input_ids", _put(-100), "vocabulary of 640"),
    ("input_ids", lambda ids: torch.where(ids == ids.mode()[0], 20, ids), "0 picture tokens"),
    ("attention_mask", _put(0), "padding"),
    ("attention_mask", lambda mask: mask[:, 1:], "one value for each"),
    ("pixel_values", lambda pixels: None, "no pixel_values"),
    ("pixel_values", lambda pixels: pixels[:0], "no pixel_values"),
    ("pixel_values", lambda pixels: pixels[..., 1:], "own processor"),
    ("pixel_values", lambda pixels: pixels.flatten(), "own processor"),
    ("pixel_values", lambda pixels: pixels.byte(), "finite floats"),
    ("pixel_values", _put(torch.nan), "finite floats"),
    ("pixel_values_videos", lambda _: torch.zeros(4, 1176), "Video"),
    ("position_ids", lambda _: torch.arange(5), "position_ids is not implemented"),
]
ODD_FOR_QWEN = [
    ("image_grid_thw", lambda grid: None, "without image_grid_thw"),
    ("image_grid_thw", lambda grid: grid[0], "frames, rows and columns"),
    ("image_grid_thw", lambda grid: [[1, 5, 12]], "multiples of 2"),
    ("image_grid_thw", lambda grid: [[1, -6, -10]], "frames, rows and columns"),
    ("image_grid_thw", lambda grid: [[3, 2, 10]], "Video"),
    ("image_grid_thw", lambda grid: grid.repeat(2, 1), r"imply \[120, 1176\]"),
    ("mm_token_type_ids", _put(2), "Video"),
]


@pytest.mark.parametrize(
    ("family", "key", "change", "message"),
    [
        *(("qwen2_vl", *odd) for odd in ODD + ODD_FOR_QWEN),
        *(("idefics3", *odd) for odd in ODD),
        ("idefics3", "pixel_attention_mask", _put(0), "no padding"),
        ("llama", "pixel_values", lambda _: torch.zeros(4, 1176), "text model"),
    ],
)
def test_odd_inputs_are_refused(prompter, family, key, change, message):
    inputs = inputs_of(family, prompter(family).processor, pictures=1, repeats=1)
    inputs[key] = change(inputs.get(key))
    with pytest.raises(ExportError, match=message):
        prompter(family).prompt(inputs)


def test_logits_refuses_what_the_bundle_cannot_hold(bundle):
    import qnn_export
    from qnn_export.runtime.request import prepare_picture

    model = qnn_export.load(bundle("qwen2_vl"))
    with pytest.raises(ExportError, match="257 tokens, more than the context of 256"):
        model.logits(input_ids=[20] * 257)
    assert model.logits(input_ids=[20]).shape == (1, 1, 640)
    inputs = model.prompter.chat([Turn("user", "?", [Image.new("RGB", (28 * 7, 28 * 3))])])
    with pytest.raises(ExportError, match="84 patches, more than the largest bucket's 80"):
        model.logits(**inputs)
    inputs = inputs_of("qwen2_vl", model.prompter.processor, pictures=1)
    with pytest.raises(ExportError, match="No bucket of 24 patches"):
        prepare_picture(model.prompter.prompt(inputs).tiles[0][1], model.manifest, bucket=24)
