"""Every family against transformers: in float, in the simulation and on the emulator."""

import functools
from dataclasses import replace

import pytest
import torch
from checkpoints import FAMILIES, VISION_FAMILIES, kl
from comparison import LIMIT, Case
from float_parts import float_logits

import qnn_export
from qnn_export.runtime.loop import Loop
from qnn_export.runtime.request import prepare

QUICK = "qwen2_vl"  # the others' exports are slow tests


def marked(family, *more):
    return pytest.param(family, *more, marks=() if family == QUICK else pytest.mark.slow)


PROMPTS = [(f, n) for f in FAMILIES for n in range(3 if f in VISION_FAMILIES else 1)]
each_family = pytest.mark.parametrize("family", [marked(family) for family in FAMILIES])


@pytest.fixture(scope="module")
def loaded(bundle):
    """Only the latest is kept, as each emulator is a process."""
    return functools.lru_cache(2)(lambda family, on: qnn_export.load(bundle(family), on))


@pytest.mark.parametrize(("family", "pictures"), PROMPTS)
def test_float_parts_compute_what_transformers_does(checkpoint, family, pictures):
    case = Case(checkpoint(family), family, pictures)
    actual = float_logits(checkpoint(family), case.inputs)
    torch.testing.assert_close(actual, case.wanted, atol=2e-4, rtol=0)


@each_family
def test_emulator_agrees_with_transformers(checkpoint, loaded, family, record_property):
    model = loaded(family, "emulator")
    for pictures in range(3 if family in VISION_FAMILIES else 1):
        case = Case(checkpoint(family), family, pictures)
        request = case.request(model)
        assert len(request.ids) > model.manifest.methods["prefill"].tokens
        for picture in request.pictures if family.endswith("_vl") else ():
            assert picture.tokens * 4 < model.manifest.methods[picture.method].tokens
        measured = case.kl(model.logits(**case.inputs))
        record_property(f"kl_{pictures}", measured)
        assert measured <= LIMIT
    if family.endswith("_vl"):
        assert case.kl(model.engine.logits(case.request_with_odd_padding(model))) <= LIMIT


@each_family
def test_every_layer_is_on_the_htp(checkpoint, bundle, loaded, family):
    from executorch.exir._serialize._program import deserialize_pte_binary

    manifest = loaded(family, "simulation").manifest
    program = deserialize_pte_binary((bundle(family) / "model.pte").read_bytes()).program
    methods = [method for method in program.execution_plan if method.name != "embed"]
    delegated = set()
    for method in methods:
        shards = manifest.methods[method.name].shards
        assert not method.operators
        assert [each.id for each in method.delegates] == ["QnnBackend"] * len(shards)
        delegated |= {part for shard in shards for part in shard}
    blocks = {"vision.0", "vision.1"} if family in VISION_FAMILIES else set()
    assert delegated == {part.name for part in manifest.parts}
    assert delegated >= {"decoder.0", "decoder.1", "head", *blocks}


def _stretched_positions(request, model, patch):
    request.positions[len(request.ids) // 2 :] += 1


def _flat_positions(request, model, patch):
    request.positions[:] = torch.arange(len(request.ids))[:, None]


def _rows_for_columns(request, model, patch):
    request.positions[:] = request.positions[:, [0, 2, 1]]


def _wrong_mask(change):
    def fault(request, model, patch):
        honest = model.engine.step_inputs

        def step_inputs(method, rows):
            wires = honest(method, rows)
            change(wires["mask"].view(-1, model.manifest.context), len(rows["x"]))
            return wires

        patch.setattr(model.engine, "step_inputs", step_inputs)

    return fault


def _wrong_picture_input(name, change):
    def fault(request, model, patch):
        for picture in request.pictures:
            names = [port.name for port in model.manifest.methods[picture.method].inputs]
            picture.inputs[names.index(name)] = change(picture.inputs[names.index(name)])

    return fault


def _no_deep_features(request, model, patch):
    honest = model.engine.see
    patch.setattr(model.engine, "see", lambda picture: {"x": honest(picture)["x"]})


ROTARY_TOWERS = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl")
# name: (the families that it applies to, pictures, the fault)
FAULTS = {
    "one position skipped": (FAMILIES, 0, _stretched_positions),
    "future seen": (FAMILIES, 0, _wrong_mask(lambda mask, _: mask[:, 128:].fill_(True))),
    "cache hidden": (FAMILIES, 0, _wrong_mask(lambda mask, _: mask[:, :128].fill_(False))),
    "empty cache seen": (FAMILIES, 0, _wrong_mask(lambda mask, _: mask[:, :128].fill_(True))),
    "no M-RoPE": (ROTARY_TOWERS, 2, _flat_positions),
    "rows for columns": (ROTARY_TOWERS, 2, _rows_for_columns),
    "padding seen": (ROTARY_TOWERS, 2, _wrong_picture_input("mask", torch.ones_like)),
    "patches turned backwards": (ROTARY_TOWERS, 2, _wrong_picture_input("sin", torch.neg)),
    "no windows": (["qwen2_5_vl"], 2, _wrong_picture_input("window", torch.ones_like)),
    "no places": (["qwen3_vl", "idefics3"], 2, _wrong_picture_input("places", torch.zeros_like)),
    "no DeepStack": (["qwen3_vl"], 2, _no_deep_features),
}


@pytest.mark.parametrize(
    ("family", "fault"),
    [marked(f, name) for f in FAMILIES for name in FAULTS if f in FAULTS[name][0]],
)
def test_weights_are_sharp_enough_to_show_a_fault(
    checkpoint, loaded, monkeypatch, family, fault, record_property
):
    (_, pictures, spoil), model = FAULTS[fault], loaded(family, "simulation")
    case = Case(checkpoint(family), family, pictures)
    request = case.request_with_odd_padding(model)
    assert case.kl(model.engine.logits(request)) <= LIMIT
    spoil(request, model, monkeypatch)
    measured = case.kl(model.engine.logits(request))
    record_property("kl", measured)
    assert measured > LIMIT


def _first(request, tokens, kept=0):
    return replace(
        request, ids=request.ids[:tokens], positions=request.positions[:tokens], kept=kept
    )


@pytest.mark.parametrize(
    ("family", "on"),
    [
        *(marked(family, "simulation") for family in FAMILIES),
        pytest.param(QUICK, "emulator", marks=pytest.mark.slow),
    ],
)
def test_decoding_agrees_with_prefill_to_the_contexts_end(checkpoint, loaded, family, on):
    model = loaded(family, on)
    context, chunk = model.manifest.context, model.manifest.methods["prefill"].tokens
    case = Case(checkpoint(family), family, int(family in VISION_FAMILIES), repeats=9)
    prompt = model.prompter.prompt(case.inputs)
    prompt = replace(prompt, ids=prompt.ids[:context], positions=prompt.positions[:context])
    request = prepare(prompt, model.manifest)
    assert len(request.ids) == context
    whole = model.engine.logits(request)
    assert kl(case.wanted[0, context - 8 : context], whole[-8:]) <= LIMIT

    # Token by token over a chunk's border, then a chunk that starts off one, then to the end.
    ends = [chunk - 4, *range(chunk - 3, chunk + 5), context - 4, *range(context - 3, context + 1)]
    for stops in (ends, [40, chunk - 1, context - 4, context]):
        for start, end in zip([0, *stops], stops, strict=False):
            piece = model.engine.logits(_first(request, end, kept=start))
            assert kl(whole[start:end], piece) <= 1e-3, (start, end)


@each_family
def test_greedy_answer_is_transformers(checkpoint, loaded, family):
    model = loaded(family, "emulator")
    case = Case(checkpoint(family), family, 2 * (family in VISION_FAMILIES), repeats=1)
    endless = Loop(model.manifest.model_copy(update={"stop_tokens": []}), model.engine.backend)
    asked, answer = case.wanted.shape[1], list(endless.generate(case.request(model), 12))
    # 8-bit weights may break a near tie the other way, so transformers is led along our answer.
    result = case.model.generate(
        **case.inputs,
        max_new_tokens=12,
        eos_token_id=model.manifest.vocabulary,  # which the tokenizer lacks
        do_sample=False,
        prefix_allowed_tokens_fn=lambda _, ids: [answer[len(ids) - asked]],
        return_dict_in_generate=True,
        output_logits=True,
    )
    for token, logits in zip(answer, result.logits, strict=True):
        assert logits[0, : model.manifest.vocabulary].max() - logits[0, token] < 0.15
