"""From a checkpoint to a bundle."""

import ctypes
import json
import shutil
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors.torch import load_file

from qnn_export.bundle import folder as layout
from qnn_export.bundle.compiler import Compiler
from qnn_export.bundle.embedding import Embed
from qnn_export.bundle.manifest import Manifest, ShardCheck
from qnn_export.bundle.network import Network, graph_file, kv_caches
from qnn_export.bundle.parts import TABLES
from qnn_export.cache import Cache, digest
from qnn_export.errors import ExportError
from qnn_export.graph.storage import to_json
from qnn_export.htp.socs import Soc, find_soc
from qnn_export.inputs.calibration import read_calibration
from qnn_export.inputs.text import read_json
from qnn_export.models import load_family
from qnn_export.pipeline.chips import check_recipe_runs
from qnn_export.pipeline.corpus import Corpus, build_corpus
from qnn_export.pipeline.options import check_options, parse_buckets
from qnn_export.pipeline.plan import Plan, Shape, check_before_download, choose_buckets
from qnn_export.pipeline.quantize import Quantization
from qnn_export.pipeline.tables import position_table
from qnn_export.pipeline.templates import Template, outline
from qnn_export.progress import note
from qnn_export.quantizer.widening import Abilities
from qnn_export.recipes import DEFAULT_RECIPE, load_recipe
from qnn_export.runtime.agreement import check_shards
from qnn_export.runtime.loop import Loop
from qnn_export.runtime.prompts import Prompter
from qnn_export.runtime.simulation import Simulation

_HOST_ONLY = {"score"}  # logits for every position, which only evaluation needs
_LEAST_DECIBELS = 15


def export_model(
    model: str,
    out: Path,
    soc: str = "SM8650",
    recipe: str | Path = DEFAULT_RECIPE,
    context: int = 1024,
    buckets: str | None = None,
    calibration: Path | None = None,
    jobs: int = 0,
) -> Manifest:
    out, chip, rules = out.expanduser().resolve(), find_soc(soc), load_recipe(recipe)
    source = check_options(model, out, soc, context, buckets, calibration)
    grids, samples = parse_buckets(buckets), read_calibration(calibration)
    family = load_family(source.folder)
    patches = choose_buckets(grids, family, context)
    check_recipe_runs(rules, chip, has_tower=family.tower is not None)
    check_before_download(family, source.folder, rules, context, chip, patches)
    plan = Plan(family, source.with_weights(), rules, context)
    prompter = Prompter(source.folder, family, position_table(plan))
    stop_tokens = _stop_tokens(source.folder, prompter)
    weights = plan.checkpoint.digest()
    corpus = build_corpus(samples, prompter, context)
    if jobs:
        torch.set_num_threads(jobs)

    with Cache() as cache, layout.staging(out) as stage:
        host, shapes = stage / layout.HOST, plan.shapes(patches)
        host.mkdir()
        abilities = Abilities(chip.has_fp16_and_lpbq, chip.multiplies_16_bits)
        config = json.dumps(read_json(source.folder / "config.json"), sort_keys=True)
        libraries = [version(name) for name in ("torch", "transformers")]
        choices = rules.model_dump(exclude={"name", "purpose", "inherited_rules"})
        key = digest(weights, config, choices, corpus.digest(), abilities, libraries)
        with cache.entry("quantized", key) as folder:
            quantization = Quantization(plan, corpus, folder, abilities)
            accuracy = quantization.finish()
            for path in [*quantization.files, folder / TABLES]:
                shutil.copyfile(path, host / path.name)
            _write_graphs(plan, shapes, quantization, host)
        del quantization
        ctypes.CDLL(None).malloc_trim(0)  # the compilers need the room

        network = Network(host, (part.name for part in plan.parts), layout.checksums_of(host))
        methods = {"embed": Embed(load_file(host / TABLES)).describe()}
        for name, shape in shapes.items():
            methods[name] = network.describe(name, shape.tokens, plan.shards(shape.parts))
        compiler = Compiler(network, methods, chip, cache, jobs)
        on_device = [name for name in methods if name not in _HOST_ONLY]
        compiler.write_program(on_device, stage / layout.PROGRAM, chip.shares_weights)
        manifest = Manifest(
            model=source.name,
            revision=source.revision,
            weights_sha256=weights,
            soc=chip.name,
            qnn_version=compiler.version,
            recipe=rules.model_dump(exclude={"inherited_rules"}, exclude_none=True),
            context=context,
            vocabulary=min(
                max(prompter.tokenizer.get_vocab().values()) + 1, family.text.vocab_size
            ),
            stop_tokens=stop_tokens,
            methods=methods,
            caches=kv_caches(methods["decode"]),
            parts=list(network.parts.values()),
            accuracy=accuracy,
        )
        manifest.shard_checks = [_check_first_shard(manifest, network, corpus, chip)]
        prompter.processor.save_pretrained(stage / layout.PROCESSOR)
        shutil.copyfile(source.folder / "config.json", stage / layout.PROCESSOR / "config.json")
        (stage / layout.MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return manifest


def _stop_tokens(folder: Path, prompter: Prompter) -> list[int]:
    settings = folder / "generation_config.json"
    stated = read_json(settings).get("eos_token_id") if settings.is_file() else None
    if stated is None:
        stated = prompter.family.text.eos_token_id
    ids = [*(stated if isinstance(stated, list) else [stated]), prompter.tokenizer.eos_token_id]
    if not all(isinstance(each, int | None) for each in ids):
        raise ExportError(f"In {settings}, eos_token_id is {stated!r}. Give token numbers.")
    return sorted({each for each in ids if each is not None})


def _write_graphs(
    plan: Plan, shapes: dict[str, Shape], quantization: Quantization, host: Path
) -> None:
    for name, shape in shapes.items():
        for part in shape.parts:
            if plan.structure(part) == part.name:
                graph = Template(part.piece, shape.tokens, shape.past).graph
                assert outline(graph) == outline(quantization.template(part).graph), part.name
                (host / graph_file(name, part.name)).write_text(json.dumps(to_json(graph)))


def _check_first_shard(
    manifest: Manifest, network: Network, corpus: Corpus, soc: Soc
) -> ShardCheck:
    """Accuracy was measured in the simulation, so make sure that the emulator agrees with it."""
    note("Checking the first shard on the emulator.")
    simulation, window = Simulation(network, manifest.methods), corpus.windows[-1]
    loop, ids = Loop(manifest, simulation), window.ids[: manifest.methods["prefill"].tokens]
    positions = torch.arange(len(ids)).float()[:, None].expand(-1, window.positions.shape[1])
    inputs = loop.step_inputs("prefill", loop.embed(ids, positions))
    check = next(check_shards(simulation, soc, "prefill", inputs))
    if check.decibels < _LEAST_DECIBELS:
        parts = manifest.methods["prefill"].shards[0]
        raise ExportError(
            f"The emulator agrees with the simulation at only {check.decibels:.0f} dB on {parts[0]}"
            f" to {parts[-1]}, so the bundle cannot be trusted. Use a wider recipe."
        )
    return check
