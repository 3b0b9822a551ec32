"""manifest.json, which docs/bundle.md describes."""

from typing import Any

from pydantic import BaseModel, ConfigDict

FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


class Port(_Record):
    name: str
    shape: list[int]
    dtype: str
    encoding: Any = None  # "fp32", "fp16" or [bits, scale, zero point]; None if not a real number


class Method(_Record):
    tokens: int  # patches, for a vision method
    inputs: list[Port]
    outputs: list[Port]
    shards: list[list[str]] = []  # the parts in each HTP context, in order


class KvCache(_Record):
    """An input of prefill and decode, to which their `output` is appended along `axis`."""

    input: str
    output: str
    axis: int
    fill: int  # the stored value that means zero


class Widening(_Record):
    what: str
    error_before: float
    error_after: float
    added_bytes: int


class PartSummary(_Record):
    """Errors are squared and relative to the float result, averaged over tokens."""

    name: str
    structure: str
    inputs: list[str]
    outputs: list[str]
    weight_bytes: int
    formats: dict[str, str]
    own_error: float  # what this part adds
    total_error: float  # at its output, on held-out samples, with every earlier part quantized
    widened: list[Widening]


class Accuracy(_Record):
    """The simulation against the float model."""

    tokens: int
    kl: float
    top1: float
    perplexity: float
    float_perplexity: float


class ShardCheck(_Record):
    """The emulator against the simulation."""

    method: str
    shard: int
    decibels: float


class Manifest(_Record):
    format: int = FORMAT
    model: str
    revision: str | None
    weights_sha256: str
    soc: str
    qnn_version: str
    recipe: dict[str, Any]
    context: int
    vocabulary: int  # generation chooses among the first this many logits
    stop_tokens: list[int]
    methods: dict[str, Method]
    caches: list[KvCache]
    parts: list[PartSummary]
    accuracy: Accuracy
    shard_checks: list[ShardCheck] = []

    @property
    def buckets(self) -> list[int]:
        vision = (method for name, method in self.methods.items() if name.startswith("vision_"))
        return sorted(method.tokens for method in vision)
