"""Give one part its precisions, and widen the few tensors that dominate its error."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from qnn_export.bundle.manifest import Widening
from qnn_export.graph import nodes, ops
from qnn_export.graph.execute import run
from qnn_export.graph.ops import aten
from qnn_export.models.piece import Part, Weights
from qnn_export.quantizer.encodings import Precision, encode, source
from qnn_export.quantizer.grid import Encoding, Float, Grid
from qnn_export.quantizer.metrics import relative_error
from qnn_export.quantizer.ranges import Range
from qnn_export.quantizer.simulation import Quantized, simulate
from qnn_export.quantizer.weights import WEIGHT_FORMATS, QuantizedWeight, round_to_nearest
from qnn_export.recipes import Place, Recipe

_FP16_SAFE = 30_000
_DOMINANT_SHARE = 0.35  # of a part's error, that one change must remove
_PRICE = 4  # and to double a part's size, it must remove this many times the recipe's tolerance
_SLOWDOWN = 0.02  # wider activations add no bytes but take time: priced as this share of the part
_CACHES = ("keys", "values")
_STREAM = ("residual", "attention.norm", "attention.residual", "mlp.norm", "mlp.residual")
# Activations are widened by region: the submodules that each covers, or None for all.
_REGIONS: dict[str, tuple[str, ...] | None] = {
    "residual stream": _STREAM,
    "mlp.down and residual stream": (*_STREAM, "mlp", "mlp.down"),
    "mlp and residual stream": (*_STREAM, "mlp", "mlp.gate", "mlp.up", "mlp.down"),
    "all activations": None,
}
Change = tuple[str, str]  # ("weights", key), ("cache", name) or ("activations", region)


@dataclass(frozen=True)
class Abilities:
    """What widening may ask of the chip. All from Hexagon V73 on can do both."""

    fp16: bool = True
    multiplies_16_bits: bool = True


@dataclass
class Planner:
    part: Part
    graph: Graph
    recipe: Recipe
    targets: Weights  # every constant, in float
    rounded: dict[str, QuantizedWeight]  # as the recipe has them
    ranges: Mapping[str, Range]
    arriving: Mapping[str, Encoding]  # by wire, where an earlier part has chosen
    abilities: Abilities
    _eight_bit: dict[str, QuantizedWeight] = field(default_factory=dict)

    def build(self, changes: Sequence[Change] = ()) -> Quantized:
        precisions = {node: self._precision(node, changes) for node in self.graph.nodes}
        constants: dict[str, torch.Tensor | QuantizedWeight] = dict(self.targets)
        for node in nodes.calls(self.graph, ops.conv1x1):
            key = str(nodes.arguments(node)[1].target)
            if precisions[node] is Float.HALF:
                constants[key] = self.targets[key].half().float()
            elif key in self.rounded and ("weights", key) not in changes:
                constants[key] = self.rounded[key]
            else:
                if key not in self._eight_bit:
                    self._eight_bit[key] = round_to_nearest(
                        self.targets[key], WEIGHT_FORMATS["int8"]
                    )
                constants[key] = self._eight_bit[key]
        fixed = self._fixed(changes)
        return Quantized(
            constants, encode(self.graph, constants, self.ranges, precisions.__getitem__, fixed)
        )

    def widen(
        self, probe: Sequence[torch.Tensor], allowance: float
    ) -> tuple[Quantized, float, list[Widening]]:
        """The part within `allowance` extra bytes, its own error on `probe`, and what changed."""
        wanted = run(self.graph, self.targets, probe)[0]

        def error_of(quantized: Quantized) -> float:
            return relative_error(simulate(self.graph, quantized, probe)[0], wanted)

        changes: list[Change] = []
        widened: list[Widening] = []
        plain, tolerance = self.build(), self.recipe.tolerance
        error, size = error_of(plain), weight_bytes(plain)
        limit = size + allowance
        while error > tolerance and self.recipe.budget:
            worth = {}
            for change in self._candidates(changes):
                quantized = self.build([*changes, change])
                grown = weight_bytes(quantized)
                cost = (grown - size) / size + _SLOWDOWN
                wanted_after = error - max(_DOMINANT_SHARE * error, _PRICE * tolerance * cost)
                if grown > limit or wanted_after <= 0 or not self._runs(quantized):
                    continue
                if (after := error_of(quantized)) < wanted_after:
                    worth[change, after, grown] = (
                        math.log(error / max(after, tolerance / 10)) / cost
                    )
            if not worth:
                break
            change, after, grown = max(worth, key=worth.__getitem__)
            changes.append(change)
            widened.append(
                Widening(
                    what=self._describe(change),
                    error_before=error,
                    error_after=after,
                    added_bytes=grown - size,
                )
            )
            error, size = after, grown
        return self.build(changes), error, widened

    def _candidates(self, made: list[Change]) -> Iterator[Change]:
        options = [("weights", key) for key, weight in self.rounded.items() if weight.bits < 8]
        if self._cache_precision(()) == 8:
            options += [("cache", name) for name, _ in self._cache_inputs()]
        yield from (change for change in options if change not in made)
        in_block = self.part.layer is not None
        for region, scopes in _REGIONS.items():
            # Twice takes 8 bits to fp16.
            if (in_block or not scopes) and made.count(("activations", region)) < 2:
                yield "activations", region

    def _runs(self, quantized: Quantized) -> bool:
        encodings = quantized.encodings
        if not self.abilities.fp16 and Float.HALF in encodings.results.values():
            return False
        factors = (
            encodings.as_read(node, nodes.arguments(node)[position])
            for target, position in ((aten.matmul.default, 1), (aten.layer_norm.default, 0))
            for node in nodes.calls(self.graph, target)
        )
        wide = any(isinstance(factor, Grid) and factor.bits == 16 for factor in factors)
        return self.abilities.multiplies_16_bits or not wide

    def _describe(self, change: Change) -> str:
        kind, name = change
        if kind == "weights":
            return f"{name.removesuffix('/weight').replace('/', '.')} weights to int8"
        if kind == "cache":
            return f"cached {name} to 16 bits"
        narrow = self.recipe.choose(self.part.place("mlp")).activations == 8
        return f"{name} to {'16 bits or fp16' if narrow else 'fp16'}"

    def _precision(self, node: Node, changes: Sequence[Change]) -> Precision:
        while node.op == "placeholder" or node.target in ops.MOVES_DATA:
            if not node.users:
                break
            node = next(iter(node.users))
        scope = nodes.scope(node)
        precision = self.recipe.choose(self.part.place(scope)).activations
        covering = [
            name
            for kind, name in changes
            if kind == "activations" and scope in (_REGIONS[name] or (scope,))
        ]
        for _ in range(max(map(covering.count, covering), default=0)):
            precision = 16 if precision == 8 else Float.HALF
        held = [self.ranges.get(source(each).name) for each in (node, *node.all_input_nodes)]
        overflows = any(each and each.peak > _FP16_SAFE for each in held)
        return 16 if precision is Float.HALF and overflows else precision

    def _cache_inputs(self) -> list[tuple[str, Node]]:
        wires = (wire.partition(".")[0] for wire in self.part.inputs)
        pairs = zip(wires, nodes.inputs(self.graph), strict=True)
        return [(name, node) for name, node in pairs if name in _CACHES]

    def _cache_precision(self, changes: Sequence[Change], name: str = "") -> Precision:
        place = Place("kv_cache", self.part.layer, self.part.layers)
        return 16 if ("cache", name) in changes else self.recipe.choose(place).activations

    def _fixed(self, changes: Sequence[Change]) -> dict[str, Encoding]:
        pairs = zip(self.part.inputs, nodes.inputs(self.graph), strict=True)
        fixed = {node.name: self.arriving[wire] for wire, node in pairs if wire in self.arriving}
        for name, past in self._cache_inputs():
            (whole,) = (user for user in past.users if user.target is aten.cat.default)
            precision, seen = self._cache_precision(changes, name), self.ranges[whole.name]
            fixed[past.name] = fixed[whole.name] = (
                precision if isinstance(precision, Float) else seen.grid(precision, symmetric=True)
            )
        return fixed


def weight_bytes(quantized: Quantized) -> int:
    """About what the constants take on the device."""
    return round(
        sum(
            value.levels.numel() * value.format.bytes_per_weight
            if isinstance(value, QuantizedWeight)
            else value.numel() * 2
            for value in quantized.constants.values()
        )
    )
