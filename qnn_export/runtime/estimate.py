"""Speed from the compiler's cycle model, which covers two chips and no phone's."""

import math

from pydantic import BaseModel

from qnn_export.bundle.compiler import Compiler
from qnn_export.bundle.folder import Bundle
from qnn_export.bundle.network import network_of
from qnn_export.cache import Cache
from qnn_export.errors import ExportError
from qnn_export.htp.socs import SOCS

CHIPS = ("SA8797", "SA8255")
_TEXT_TOKENS = 30  # a short question in its chat template


class MethodCost(BaseModel):
    cycles: int
    microseconds: int
    tokens: int
    bytes_read: int
    bytes_spilled: int
    uncosted_operators: int


class FirstToken(BaseModel):
    patches: int
    prompt_tokens: int
    cycles: int
    microseconds: int


class Estimate(BaseModel):
    chip: str
    stands_in_for: str
    source: str = "cycle model"
    methods: dict[str, MethodCost]
    first_token: list[FirstToken]
    tokens_per_second: float
    bytes_read_per_token: int
    weight_bytes_per_token: int

    def as_text(self) -> str:
        lines = [
            f"Modelled, not measured: the compiler's cycle model for the {self.chip}, standing in"
            f" for the {self.stands_in_for}.",
            "",
            f"{'method':12}{'tokens':>8}{'cycles':>14}{'ms':>10}{'MB read':>10}{'MB spilled':>12}",
        ]
        for name, cost in self.methods.items():
            lines.append(
                f"{name:12}{cost.tokens:8}{cost.cycles:14,}{cost.microseconds / 1e3:10.2f}"
                f"{cost.bytes_read / 1e6:10.1f}{cost.bytes_spilled / 1e6:12.1f}"
            )
        lines.append("")
        for case in self.first_token:
            picture = f"with a {case.patches}-patch picture" if case.patches else "of text"
            lines.append(
                f"First token after {case.prompt_tokens} tokens {picture}:"
                f" {case.microseconds / 1e3:.1f} ms, {case.cycles:,} cycles."
            )
        lines.append(
            f"Then {self.tokens_per_second:.1f} tokens a second. Each reads"
            f" {self.bytes_read_per_token / 1e6:.0f} MB, for"
            f" {self.weight_bytes_per_token / 1e6:.0f} MB of weights."
        )
        uncosted = [
            f"{c.uncosted_operators} in {n}"
            for n, c in self.methods.items()
            if c.uncosted_operators
        ]
        if uncosted:
            lines.append(
                f"Some operators have no cost in the model, so it errs low: {', '.join(uncosted)}."
            )
        return "\n".join(lines)


def estimate(bundle: Bundle, chip: str = CHIPS[0]) -> Estimate:
    if chip.upper() not in CHIPS:
        raise ExportError(
            f"The compiler has no cycle model for {chip}. Choose {' or '.join(CHIPS)}."
        )
    manifest = bundle.manifest
    names = ["prefill", "decode", "head", *(f"vision_{size}" for size in manifest.buckets)]
    with Cache() as cache:
        costs = Compiler(network_of(bundle), manifest.methods, SOCS[chip.upper()], cache).costs(
            names
        )
    methods = {n: MethodCost(tokens=manifest.methods[n].tokens, **vars(costs[n])) for n in names}

    def first_token(patches: int) -> FirstToken:
        runs, tokens = [costs["head"]], _TEXT_TOKENS
        if patches:
            runs.append(costs[f"vision_{patches}"])
            tokens += math.prod(manifest.methods[f"vision_{patches}"].outputs[0].shape[:-1])
        total = sum(
            [costs["prefill"]] * math.ceil(tokens / methods["prefill"].tokens) + runs[1:], runs[0]
        )
        return FirstToken(
            patches=patches,
            prompt_tokens=tokens,
            cycles=total.cycles,
            microseconds=total.microseconds,
        )

    token = costs["decode"] + costs["head"]
    return Estimate(
        chip=chip.upper(),
        stands_in_for=manifest.soc,
        methods=methods,
        first_token=[first_token(patches) for patches in (0, *manifest.buckets)],
        tokens_per_second=1e6 / max(token.microseconds, 1),
        bytes_read_per_token=token.bytes_read,
        weight_bytes_per_token=sum(
            p.weight_bytes for p in manifest.parts if not p.name.startswith("vision")
        ),
    )
