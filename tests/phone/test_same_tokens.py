"""The C++ runner, reached through adb, against the Python loop on the emulator."""

import functools
import shutil
from dataclasses import replace

import pytest
import torch
from phone_support import AWKWARD, edit_manifest, text_request, two_turns
from PIL import Image
from skimage import data

import qnn_export
from qnn_export.bundle.folder import open_bundle
from qnn_export.runtime.loop import Loop
from qnn_export.runtime.phone import connect
from qnn_export.runtime.sampling import GREEDY, Sampling

CAT, CUP = Image.fromarray(data.chelsea()), Image.fromarray(data.coffee()).resize((56, 84))
SEEDED = Sampling(temperature=1.5, top_k=30, seed=7)


@pytest.fixture(scope="module")
def emulated(bundle):
    return functools.cache(lambda family: qnn_export.load(bundle(family), on="emulator"))


@pytest.fixture
def engines(emulated, twin, phones):
    """`engines(family)` gives the model, and a loop and a runner whose caches are empty."""

    def both(family):
        model = emulated(family)
        loop = Loop(model.manifest, model.engine.backend)
        return model, loop, connect(open_bundle(twin(family)), None)

    return both


@pytest.mark.parametrize(
    "family", ["qwen2_vl", "qwen3_vl", pytest.param("idefics3", marks=pytest.mark.slow)]
)
def test_two_turns_with_pictures(engines, family):
    model, loop, runner = engines(family)
    turns = model.turn(AWKWARD, [CAT]), model.turn("And this?", [CUP])
    records = []
    for sampling in (GREEDY, SEEDED):
        records.append(two_turns(model, runner, *turns, 6, sampling))
        assert records[-1] == two_turns(model, loop, *turns, 6, sampling)
    assert records[0] != records[1]
    times = runner.timings
    assert min(times.vision, times.prefill, times.decode) > 0
    assert (times.new_tokens, times.on_phone) == (loop.timings.new_tokens, True)


def test_logits_and_picture_rows(engines):
    model, loop, runner = engines("qwen3_vl")
    request = model.request([model.turn("Compare them.", [CAT, CUP])])
    midway = replace(request, kept=request.pictures[0].first_token + 3)
    for each in (request, midway):
        torch.testing.assert_close(runner.logits(each), loop.logits(each), rtol=0, atol=1e-3)
    for picture in request.pictures:
        torch.testing.assert_close(runner.see(picture), loop.see(picture), rtol=0, atol=0)


def test_chunk_borders_and_the_end_of_the_context(engines):
    model, loop, runner = engines("llama")
    context, chunk = model.manifest.context, model.manifest.methods["prefill"].tokens
    for length in (1, chunk + 1, context - 3, context):
        request = text_request(model, length)
        tokens = list(runner.generate(request, 6, SEEDED))
        assert (tokens, runner.used) == (list(loop.generate(request, 6, SEEDED)), loop.used)
        assert len(tokens) == min(6, context - length + 1)
    late = replace(request, kept=context - 4)  # too late for prefill
    torch.testing.assert_close(runner.logits(late), loop.logits(late), rtol=0, atol=1e-3)


def test_a_stop_token_ends_the_answer(engines, twin, tmp_path):
    model, loop, _ = engines("llama")
    request = text_request(model, 5)
    tokens = list(loop.generate(request, 4, SEEDED))
    folder = shutil.copytree(twin("llama"), tmp_path / "bundle")
    edit_manifest(folder, lambda manifest: manifest["stop_tokens"].append(tokens[2]))
    assert list(connect(open_bundle(folder), None).generate(request, 4, SEEDED)) == tokens[:2]


def test_a_dropped_answer_can_be_followed(engines):
    model, loop, runner = engines("llama")
    request, records = text_request(model, 9), []
    for engine in (loop, runner):
        answer = engine.generate(request, 50, SEEDED)
        tokens = [next(answer), next(answer)]
        answer.close()
        longer = text_request(model, 16)
        longer.ids[:11] = torch.tensor(request.ids.tolist() + tokens)
        used = engine.used
        records.append((used, list(engine.generate(replace(longer, kept=used), 4, SEEDED))))
    assert records[0] == records[1]
