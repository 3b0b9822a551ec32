"""Other recipes, every chip and the longest context, on the emulator against transformers."""

from dataclasses import replace

import pytest
from checkpoints import FAMILIES, VISION_FAMILIES, kl
from comparison import LIMIT, Case

import qnn_export
from qnn_export.bundle.folder import open_bundle
from qnn_export.htp.socs import SOCS
from qnn_export.pipeline.options import MAX_CONTEXT
from qnn_export.recipes import DEFAULT_RECIPE
from qnn_export.runtime.request import prepare

pytestmark = pytest.mark.slow
FOUR_BITS = 0.25  # random weights have no redundancy for rounding to use


def recipe_for(soc):
    return DEFAULT_RECIPE if SOCS[soc].has_fp16_and_lpbq else "w4a16"


@pytest.fixture
def compare(checkpoint, bundle, record_property):
    def run(family, recipe, soc, limit):
        case = Case(checkpoint(family), family, 2 * (family in VISION_FAMILIES))
        emulated, simulated = (
            qnn_export.load(bundle(family, recipe, soc), on).logits(**case.inputs)
            for on in ("emulator", "simulation")
        )
        record_property("kl", measured := case.kl(emulated))
        record_property("kl_from_simulation", unforeseen := kl(simulated, emulated))
        assert measured <= limit
        assert unforeseen <= limit / 10

    return run


@pytest.mark.parametrize("family", FAMILIES)
def test_default_recipe(compare, family):
    compare(family, DEFAULT_RECIPE, "SM8650", FOUR_BITS)


@pytest.mark.parametrize(
    ("recipe", "soc", "limit"),
    [
        ("fp16", "SM8650", 0.001),
        ("w8a8", "SM8650", 0.1),
        ("w4a16", "SM8650", FOUR_BITS),
        ("w4a16-v68", "SM8350", FOUR_BITS),
        ("w4a16-v69", "SM8450", FOUR_BITS),
    ],
)
def test_other_recipes(compare, recipe, soc, limit):
    compare("qwen2_vl", recipe, soc, limit)


@pytest.mark.parametrize("soc", SOCS)
def test_every_soc(bundle, soc, record_property):
    """The export runs its first shard on the emulator, and here that is the whole decoder."""
    manifest = open_bundle(bundle("llama", recipe_for(soc), soc)).manifest
    assert manifest.soc == soc
    assert manifest.methods["prefill"].shards == [["decoder.0", "decoder.1"]]
    record_property("decibels", decibels := manifest.shard_checks[0].decibels)
    assert decibels >= 25  # rounding to an 8-bit cache leaves about 30 to 40


@pytest.mark.parametrize("soc", {soc.architecture: soc.name for soc in SOCS.values()}.values())
def test_every_architecture(compare, soc):
    compare("llama", recipe_for(soc), soc, FOUR_BITS)


def test_the_longest_context(checkpoint, bundle, record_property):
    model = qnn_export.load(bundle("llama3", context=MAX_CONTEXT), "emulator")
    case = Case(checkpoint("llama3"), "llama3", 0, repeats=160)
    prompt, decoded = model.prompter.prompt(case.inputs), 3
    assert len(prompt.ids) >= MAX_CONTEXT

    start = 0
    for end in range(MAX_CONTEXT - decoded, MAX_CONTEXT + 1):  # prefill, then token by token
        part = replace(prompt, ids=prompt.ids[:end], positions=prompt.positions[:end])
        logits = model.engine.logits(replace(prepare(part, model.manifest), kept=start))
        chunks = zip(case.wanted[0, start:end].split(128), logits.split(128), strict=True)
        record_property(f"kl_{end}", worst := max(kl(*pair) for pair in chunks))
        assert worst <= LIMIT
        start = end
