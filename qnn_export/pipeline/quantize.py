"""Quantize a model one part at a time. The float model is never in memory whole."""

import functools
import math
import statistics
from pathlib import Path

import torch

from qnn_export.bundle.manifest import Accuracy, PartSummary
from qnn_export.bundle.parts import TABLES, load_header, part_file, save_part, save_tensors
from qnn_export.cache import is_sealed, replacing, seal
from qnn_export.errors import ExportError
from qnn_export.graph import nodes
from qnn_export.graph.execute import run
from qnn_export.models.block import Block
from qnn_export.models.piece import Part, Weights
from qnn_export.pipeline.collapse import check_logits, check_tower
from qnn_export.pipeline.corpus import Corpus
from qnn_export.pipeline.plan import Plan
from qnn_export.pipeline.streams import HIDDEN_PAST, Stream, Streams
from qnn_export.pipeline.tables import host_tables
from qnn_export.pipeline.templates import Template
from qnn_export.progress import note, progress_bar
from qnn_export.quantizer.balance import balance
from qnn_export.quantizer.grid import Encoding
from qnn_export.quantizer.metrics import Scores, relative_error
from qnn_export.quantizer.rotation import fold_rotation
from qnn_export.quantizer.sequential import round_in_order
from qnn_export.quantizer.simulation import Quantized, simulate
from qnn_export.quantizer.weights import QuantizedWeight, dense, round_to_nearest
from qnn_export.quantizer.widening import Abilities, Planner, weight_bytes

_STATE, _ACCURACY = "streams.safetensors", "accuracy.json"
_CPU = torch.device("cpu")


def best_device() -> torch.device:
    return torch.device("cuda") if torch.cuda.is_available() else _CPU


class Quantization:
    """Its folder is a cache entry, so a killed export resumes after the last part it finished."""

    def __init__(self, plan: Plan, corpus: Corpus, folder: Path, abilities: Abilities) -> None:
        self.plan, self.corpus, self.folder, self.abilities = plan, corpus, folder, abilities
        self.files = [folder / part_file(part.name) for part in plan.parts]
        self._start_on(best_device())

    def _start_on(self, device: torch.device) -> None:
        self._device = device
        self._captured = functools.cache(Template)
        self._summaries: list[PartSummary] = []
        self._arriving: dict[str, Encoding] = {}

    def template(self, part: Part) -> Template:
        tower = self.plan.family.tower
        if tower and part.role == "vision":
            return self._captured(part.piece, tower.calibration_patches, 0)
        return self._captured(part.piece, len(self.corpus.windows[0].ids), HIDDEN_PAST)

    def finish(self) -> Accuracy:
        accuracy = self.folder / _ACCURACY
        if all(map(is_sealed, [accuracy, self.folder / TABLES, *self.files])):
            note("Found the quantized model in the cache.")
        else:
            try:
                self._run()
            except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
                if self._device == _CPU:
                    raise
                note(f"Going on with the CPU: {str(error).splitlines()[0].partition('. ')[0]}.")
                self._start_on(_CPU)
                self._run()
        return Accuracy.model_validate_json(accuracy.read_bytes())

    def _run(self) -> None:
        parts, state = self.plan.parts, self.folder / _STATE
        streams, done = Streams(self.plan, self.corpus, self._device), 0
        if is_sealed(state) and not all(
            map(is_sealed, self.files[: (done := streams.restore(state))])
        ):
            streams, done = Streams(self.plan, self.corpus, self._device), 0
        if done:
            note(f"Resuming after {parts[done - 1].name}.")
        work = [self._work(part) for part in parts]
        with progress_bar("Quantizing", sum(work), sum(work[:done])) as bar:
            for index, (part, path) in enumerate(zip(parts, self.files, strict=True)):
                if index >= done:
                    bar.set_postfix_str(part.name, refresh=False)
                    if part is self.plan.layers[0]:
                        check_tower(self._summaries, self.plan.recipe)
                        streams.start_text()
                    self._quantize(part, path, streams)
                    streams.keep_only(
                        {wire for later in parts[index + 1 :] for wire in later.inputs}
                    )
                    if part is not self.plan.head:
                        with replacing(state) as partial:
                            streams.save(partial, index + 1)
                    bar.update(work[index])
                self._take_note(part, path)
        save_tensors(self.folder / TABLES, host_tables(self.plan))
        seal(self.folder / TABLES)
        state.unlink()

    def _work(self, part: Part) -> float:
        places = part.weight_places().values()
        return sum(
            shape.numel() * (3 if self.plan.recipe.choose(place).weights.bits == 4 else 1)
            for place, shape in places
        )

    def _take_note(self, part: Part, path: Path) -> None:
        encodings, summary = load_header(path)
        self._summaries.append(summary)
        result = nodes.outputs(self.template(part).graph)[0]
        if part.outputs[0].partition(".")[0] in ("tower", "x") and "." in part.outputs[0]:
            self._arriving[part.outputs[0]] = encodings.results[result.name]

    def _quantize(self, part: Part, path: Path, streams: Streams) -> None:
        template, recipe = self.template(part), self.plan.recipe
        everyone = streams.pictures if part.role == "vision" else streams.windows
        fitted = [stream for stream in everyone if not stream.held_out]
        inputs = [template.shaped(stream.read(part.inputs, exact=False)) for stream in fitted]
        weights = self._float_weights(part, template, inputs)

        places = part.weight_places().items()
        formats = {
            key: recipe.choose(place).weights.fitted(shape) for key, (place, shape) in places
        }
        careful = {
            key: f for key, f in formats.items() if f.bits == 4 and recipe.rounding == "gptq"
        }
        rounded = {
            key: round_to_nearest(weights[key], format)
            for key, format in formats.items()
            if key not in careful and format.bits < 16
        }
        # The float stream is needed only to correct 4-bit weights. At 8 bits the two hardly differ.
        exact = [template.shaped(each.read(part.inputs, exact=True)) for each in fitted if careful]
        kept = 0 if part is self.plan.head else 1
        result = round_in_order(
            template.graph, weights, careful, rounded, exact, inputs, template.observers.watch, kept
        )
        ranges = template.observers.take_ranges()
        if broken := [name for name, seen in ranges.items() if not math.isfinite(seen.peak)]:
            raise ExportError(f"The float model is not finite in {part.name}, at {broken[0]}.")

        targets, rounded = weights | result.targets, rounded | result.weights
        planner = Planner(
            part,
            template.graph,
            recipe,
            targets,
            rounded,
            ranges,
            self._arriving,
            self.abilities,
        )
        quantized, own_error, widened = planner.widen(inputs[0], self._allowance(part))
        if any(change.added_bytes for change in widened):
            final = {key: dense(value) for key, value in quantized.constants.items()}
            result.rounded_outputs = [run(template.graph, final, each)[:kept] for each in inputs]
        for n, stream in enumerate(fitted):
            stream.rounded |= zip(part.outputs, result.rounded_outputs[n], strict=False)
            if careful:
                stream.exact = stream.rounded | stream.exact
                stream.exact |= zip(part.outputs, result.exact_outputs[n], strict=False)
            else:
                stream.exact = {}

        total_error, scores = self._follow_held_out(part, weights, quantized, everyone)
        held = {key: quantized.constants[key] for key in formats}
        summary = PartSummary(
            name=part.name,
            structure=self.plan.structure(part),
            inputs=part.inputs,
            outputs=part.outputs,
            weight_bytes=weight_bytes(quantized),
            formats={
                k: str(w.format) if isinstance(w, QuantizedWeight) else "fp16"
                for k, w in held.items()
            },
            own_error=own_error,
            total_error=total_error,
            widened=widened,
        )
        if part is self.plan.head:
            check_logits(scores, [*self._summaries, summary], recipe)
            (self.folder / _ACCURACY).write_text(scores.accuracy().model_dump_json())
            seal(self.folder / _ACCURACY)
        save_part(path, quantized, summary)
        seal(path)

    def _float_weights(
        self, part: Part, template: Template, inputs: list[list[torch.Tensor]]
    ) -> Weights:
        """The checkpoint's function, in the form that quantizes best."""
        weights = self.plan.checkpoint.weights(part) | template.constants
        weights = {key: value.to(self._device) for key, value in weights.items()}
        if self.plan.recipe.rotate:
            fold_rotation(part.piece, weights, inputs[0][0].shape[-1])
        if isinstance(part.piece, Block):
            balance(
                part.piece, template.graph, weights, inputs, self.plan.recipe.rounding == "gptq"
            )
        return weights

    def _allowance(self, part: Part) -> float:
        """Half the budget is there from the start. The rest is earned, so late parts get some."""
        sizes = [self.plan.weight_bytes(each) for each in self.plan.parts]
        earned = sum(sizes[: len(self._summaries) + 1])
        spent = sum(change.added_bytes for each in self._summaries for change in each.widened)
        return self.plan.recipe.budget * (sum(sizes) + earned) / 2 - spent

    def _follow_held_out(
        self, part: Part, weights: Weights, quantized: Quantized, streams: list[Stream]
    ) -> tuple[float, Scores]:
        """Held-out samples go through the float model and the full simulation."""
        template, errors, scores = self.template(part), [], Scores()
        for n, stream in enumerate(streams):
            if not stream.held_out:
                continue
            inputs = [template.shaped(stream.read(part.inputs, exact)) for exact in (True, False)]
            wanted = run(template.graph, weights, inputs[0])[0]
            actual = simulate(template.graph, quantized, inputs[1])[0]
            errors.append(relative_error(actual, wanted))
            if part is self.plan.head:
                following = self.corpus.windows[n].following().to(self._device)
                scores.add(actual.flatten(0, -2), wanted.flatten(0, -2), following)
            else:
                stream.exact[part.outputs[0]], stream.rounded[part.outputs[0]] = wanted, actual
        return statistics.fmean(errors), scores
