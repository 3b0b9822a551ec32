"""What a recipe holds, and the choice that it makes for each place in a model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from qnn_export.errors import ExportError
from qnn_export.quantizer.encodings import Precision
from qnn_export.quantizer.grid import Float
from qnn_export.quantizer.weights import WEIGHT_FORMATS, WeightFormat

_AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Role = Annotated[Literal["attention", "mlp", "head", "embedding", "vision", "kv_cache"], _AnyCase]
Projection = Annotated[Literal["query", "key", "value", "output", "gate", "up", "down"], _AnyCase]
Weights = Annotated[Literal["int4", "lpbq32", "lpbq16", "int8", "fp16"], _AnyCase]
Activations = Annotated[Literal["uint8", "uint16", "fp16"], _AnyCase]
_PRECISIONS: dict[str, Precision] = {"uint8": 8, "uint16": 16, "fp16": Float.HALF}


@dataclass(frozen=True)
class Place:
    role: str
    layer: int | None = None
    layers: int = 0  # how many there are, for rules that count from the end
    projection: str | None = None


@dataclass(frozen=True)
class Choice:
    weights: WeightFormat
    activations: Precision


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        lowered = {key.lower(): value for key, value in table.items()}
        if len(lowered) < len(table):
            raise ValueError("a key is given twice, in different letter case")
        return lowered


class Rule(_Table):
    role: Role
    layers: list[int] | None = Field(None, min_length=1)
    projections: list[Projection] | None = Field(None, min_length=1)
    weights: Weights | None = None
    activations: Activations | None = None

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if not (self.weights or self.activations):
            raise ValueError("a rule must set weights or activations")
        if self.role == "kv_cache" and self.weights:
            raise ValueError("the kv_cache has no weights; set activations")
        if self.role == "embedding" and (self.activations or self.weights not in ("int8", "fp16")):
            raise ValueError("the embedding takes only weights, int8 or fp16")
        return self

    def matches(self, place: Place) -> bool:
        numbers = set() if place.layer is None else {place.layer, place.layer - place.layers}
        return (
            self.role == place.role
            and (self.layers is None or not numbers.isdisjoint(self.layers))
            and (self.projections is None or place.projection in self.projections)
        )

    def singles(self) -> list[Rule]:
        """One rule for each layer and projection that this one names."""
        layers = [[n] for n in self.layers] if self.layers else [self.layers]
        names = [[name] for name in self.projections] if self.projections else [self.projections]
        changes = ({"layers": n, "projections": name} for n in layers for name in names)
        return [self.model_copy(update=change) for change in changes]


class Recipe(_Table):
    name: str = ""
    purpose: str = ""
    weights: Weights
    activations: Activations
    rounding: Annotated[Literal["gptq", "nearest"], _AnyCase] = "gptq"
    rotate: bool = True
    # Widening may grow the weights by this share, and mends a block that adds more error than this.
    budget: float = Field(0.0, ge=0, le=8)
    tolerance: float = Field(0.001, gt=0, le=1)
    rules: list[Rule] = []
    inherited_rules: int = 0  # a named recipe's rules may name roles that a model lacks

    @property
    def base(self) -> Choice:
        return self.choose(Place(""))

    def choose(self, place: Place) -> Choice:
        """Later rules win."""
        weights, activations = self.weights, self.activations
        for rule in self.rules:
            if rule.matches(place):
                weights, activations = rule.weights or weights, rule.activations or activations
                if "fp16" in (rule.weights, rule.activations):  # each implies the other
                    weights, activations = rule.weights or "fp16", rule.activations or "fp16"
        choice = Choice(WEIGHT_FORMATS[weights], _PRECISIONS[activations])
        if place.role in ("embedding", "kv_cache"):
            return choice
        if (weights == "fp16") != (activations == "fp16"):
            raise ExportError(
                f"Recipe {self.name} gives {place.role or 'the model'} {weights} weights with"
                f" {activations} activations. On the HTP, both are fp16 or neither is."
            )
        if choice.weights.block and choice.activations == 8:
            raise ExportError(
                f"Recipe {self.name} gives {place.role or 'the model'} {weights} weights, which"
                " need uint16 activations. Use those, or int4 or int8 weights."
            )
        return choice

    def check_rules(self, places: Collection[Place]) -> None:
        for place in places:
            self.choose(place)
        for number, rule in enumerate(self.rules[self.inherited_rules :], 1):
            for single in rule.singles():
                if not any(map(single.matches, places)):
                    what = single.model_dump(include={"role", "layers", "projections"})
                    named = ", ".join(f"{k} {v}" for k, v in what.items() if v is not None)
                    raise ExportError(
                        f"Rule {number} of recipe {self.name} ({named}) matches nothing in this"
                        " model. Mend or remove it."
                    )
