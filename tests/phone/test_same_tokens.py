"""The C++ runner, reached through adb, against the Python loop on the emulator."""

import os
import shutil
from dataclasses import replace

import pytest
import torch
from phone_support import AWKWARD, edit_manifest, text_request, two_turns
from PIL import Image
from skimage import data

import qnn_export
from qnn_export.bundle.folder import open_bundle
from qnn_export.htp.socs import find_soc
from qnn_export.runtime.loop import Loop
from qnn_export.runtime.phone import connect
from qnn_export.runtime.phone.backend import PhoneBackend
from qnn_export.runtime.phone.twin import write_twin
from qnn_export.runtime.sampling import GREEDY, Sampling

CAT, CUP = Image.fromarray(data.chelsea()), Image.fromarray(data.coffee()).resize((56, 84))
SEEDED = Sampling(temperature=1.5, top_k=30, seed=7)


def slow(*families):
    return [pytest.param(family, marks=pytest.mark.slow) for family in families]


@pytest.fixture
def engines(emulated, twin, phones, tmp_path_factory):
    """`engines(family)` gives the model, and a loop and a runner whose caches are empty.

    Random weights reach a stop token by chance, so there are none unless a test gives some.
    """

    def both(family, stop_tokens=()):
        model, folder = emulated(family), tmp_path_factory.mktemp("twin")
        shutil.copytree(twin(family), folder, dirs_exist_ok=True)
        edit_manifest(folder, lambda manifest: manifest.update(stop_tokens=stop_tokens))
        copy = open_bundle(folder)
        return model, Loop(copy.manifest, model.engine.backend), connect(copy, None)

    return both


@pytest.mark.parametrize("family", ["qwen2_vl", "idefics3", *slow("qwen2_5_vl", "qwen3_vl")])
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


@pytest.mark.slow
@pytest.mark.skipif("REAL_BUNDLE" not in os.environ, reason="REAL_BUNDLE names no bundle")
def test_a_real_bundle(phones, tmp_path):
    model = qnn_export.load(os.environ["REAL_BUNDLE"], on="emulator")
    write_twin(model.bundle, tmp_path / "twin")
    runner = connect(open_bundle(tmp_path / "twin"), None)
    turns = model.turn("What animal is this?", ["sample:cat"]), model.turn("What color is it?")
    records = []
    for engine in (runner, model.engine):
        records.append(two_turns(model, engine, *turns, 4, GREEDY))
        answers = [(ids, model.prompter.tokenizer.decode(ids)) for ids, _ in records[-1]]
        print(type(engine).__name__, answers)
    assert records[0] == records[1]


@pytest.mark.parametrize("family", ["qwen2_vl", *slow("qwen3_vl")])
def test_logits_and_picture_rows(engines, family):
    model, loop, runner = engines(family)
    request = model.request([model.turn("Compare them.", [CAT, CUP])])
    midway = replace(request, kept=request.pictures[0].first_token + 3)
    for each in (request, midway):
        torch.testing.assert_close(runner.logits(each), loop.logits(each), rtol=0, atol=1e-3)
    for picture in request.pictures:
        torch.testing.assert_close(runner.see(picture), loop.see(picture), rtol=0, atol=0)
        assert runner.timings.vision > runner.timings.prefill == 0


@pytest.mark.slow
def test_a_method_by_itself(emulated, phones):
    model = emulated("qwen2_vl")
    (picture,) = model.request([model.turn("", [CUP])]).pictures
    phone = PhoneBackend(model.network, model.manifest.methods, find_soc("SM8650"), None)
    results = (each.call(picture.method, picture.inputs) for each in (phone, model.engine.backend))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["idefics3", *slow("llama")])
def test_chunk_borders_and_the_end_of_the_context(engines, family):
    model, loop, runner = engines(family)
    context, chunk = model.manifest.context, model.manifest.methods["prefill"].tokens
    for length in (1, chunk + 1, context - 3, context):
        request = text_request(model, length)
        tokens = list(runner.generate(request, 6, SEEDED))
        assert (tokens, runner.used) == (list(loop.generate(request, 6, SEEDED)), loop.used)
        assert len(tokens) == min(6, context - length + 1)
    late = replace(request, kept=context - 4)  # too late for prefill
    torch.testing.assert_close(runner.logits(late), loop.logits(late), rtol=0, atol=1e-3)


def test_a_stop_token_ends_the_answer(engines):
    model, loop, _ = engines("idefics3")
    request = text_request(model, 5)
    tokens = list(loop.generate(request, 4, SEEDED))
    *_, runner = engines("idefics3", stop_tokens=[tokens[2]])
    assert list(runner.generate(request, 4, SEEDED)) == tokens[:2]


def test_a_dropped_answer_can_be_followed(engines):
    model, loop, runner = engines("idefics3")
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
