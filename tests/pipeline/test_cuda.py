"""Calibration on a CUDA device is as good as on the CPU. It needs none of Qualcomm's libraries."""

import pytest
import torch
from checkpoints import FAMILIES
from outliers import write_loud_decoder, write_loud_tower

from qnn_export.bundle.parts import load_header
from qnn_export.inputs.calibration import read_calibration
from qnn_export.models import load_family
from qnn_export.models.source import find_source
from qnn_export.pipeline import quantize
from qnn_export.pipeline.corpus import build_corpus
from qnn_export.pipeline.plan import Plan
from qnn_export.pipeline.tables import position_table
from qnn_export.quantizer.widening import Abilities
from qnn_export.recipes import DEFAULT_RECIPE, load_recipe
from qnn_export.runtime.prompts import Prompter

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def quantized(checkpoint, recipe, folder, device, context=256):
    """The held-out KL, and the names of the parts that were widened."""
    folder.mkdir(exist_ok=True)
    family = load_family(checkpoint)
    plan = Plan(family, find_source(str(checkpoint)).with_weights(), load_recipe(recipe), context)
    prompter = Prompter(checkpoint, family, position_table(plan))
    corpus = build_corpus(read_calibration(None), prompter, context)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantize, "best_device", lambda: torch.device(device))
        work = quantize.Quantization(plan, corpus, folder, Abilities(True, True))
    kl = work.finish().kl
    summaries = [load_header(path)[1] for path in work.files]
    return kl, {part.name for part in summaries if part.widened}


def on_both(checkpoint, recipe, folder):
    on_cpu = quantized(checkpoint, recipe, folder / "cpu", "cpu")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    on_cuda = quantized(checkpoint, recipe, folder / "cuda", "cuda")
    assert torch.cuda.max_memory_allocated() > before
    return on_cpu, on_cuda


@needs_cuda
@pytest.mark.parametrize(
    ("family", "recipe"),
    [(family, DEFAULT_RECIPE) for family in FAMILIES]
    + [("qwen2_vl", recipe) for recipe in ("w4a16", "w8a16", "w8a8", "fp16")],
)
def test_accuracy_is_the_cpus(checkpoint, family, recipe, tmp_path):
    (cpu_kl, _), (cuda_kl, _) = on_both(checkpoint(family), recipe, tmp_path)
    assert cuda_kl == pytest.approx(cpu_kl, rel=0.2)


@needs_cuda
@pytest.mark.parametrize("write", [write_loud_decoder, write_loud_tower])
def test_outliers_are_widened_in_the_same_parts(write, tmp_path):
    recipe = tmp_path / "roomy.toml"
    recipe.write_text('extends = "w8a16"\nbudget = 1.5\n')
    (_, on_cpu), (kl, on_cuda) = on_both(write(tmp_path / "model"), recipe, tmp_path)
    assert on_cuda == on_cpu != set()
    assert kl < 0.01


@needs_cuda
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_one_device_resumes_the_others_work(checkpoint, first, second, tmp_path, capfd):
    source, save_part = checkpoint("qwen2_vl"), quantize.save_part
    uninterrupted, _ = quantized(source, DEFAULT_RECIPE, tmp_path / "whole", "cpu")

    def interrupt(path, *rest):
        if path.stem == "decoder.1":
            raise KeyboardInterrupt
        save_part(path, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(quantize, "save_part", interrupt)
        quantized(source, DEFAULT_RECIPE, tmp_path / "halves", first)
    kl, _ = quantized(source, DEFAULT_RECIPE, tmp_path / "halves", second)

    assert "Resuming after decoder.0" in capfd.readouterr().err
    assert kl == pytest.approx(uninterrupted, rel=0.2)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, torch.AcceleratorError])
def test_the_cpu_takes_over_from_a_device_that_fails(checkpoint, error, tmp_path, capfd):
    source, save_part, failures = checkpoint("llama"), quantize.save_part, [error("CUDA broke. Oh")]
    uninterrupted = quantized(source, "w8a16", tmp_path / "whole", "cpu")

    def fail_once(path, *rest):
        if path.stem == "decoder.1" and failures:
            raise failures.pop()
        save_part(path, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantize, "save_part", fail_once)
        # With its index, the CPU counts as another device.
        assert quantized(source, "w8a16", tmp_path / "halves", "cpu:0") == uninterrupted
    said = capfd.readouterr().err
    assert "Going on with the CPU: CUDA broke.\n" in said and "Resuming after decoder.0" in said
