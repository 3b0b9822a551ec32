"""Gather what the report shows. A part that cannot be had is left out, with the reason."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from qnn_export.bundle.folder import CASES, MANIFEST
from qnn_export.bundle.manifest import ShardCheck
from qnn_export.errors import ExportError
from qnn_export.evaluation.results import CasesResult, read_results
from qnn_export.report import measures
from qnn_export.runtime.model import Model

if TYPE_CHECKING:
    from qnn_export.runtime.estimate import Estimate


@dataclass(frozen=True)
class Choices:
    source: str | None = None
    results: Path | None = None
    all_shards: bool = False
    estimate: bool = True


@dataclass
class Findings:
    shard_checks: list[ShardCheck]
    padding: list[measures.PaddedRun] = field(default_factory=list)
    estimate: Estimate | None = None
    cases: CasesResult | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # what, and why

    @contextlib.contextmanager
    def optional(self, what: str, demanded: object = False) -> Iterator[None]:
        """What the user asked for by name is an error if it fails."""
        try:
            yield
        except ExportError as error:
            if demanded:
                raise
            self.left_out[what] = " ".join(str(error).split())


def gather(model: Model, choices: Choices) -> Findings:
    found = Findings(model.manifest.shard_checks)
    path = choices.results or model.bundle.folder / CASES
    if choices.results or path.exists():
        with found.optional("The cases", choices.results):
            found.cases = _cases(model, path)
    if model.manifest.buckets:
        view, wanted = measures.sample_view(model), None
        with found.optional("The comparison with the unpadded float tower", choices.source):
            wanted = measures.float_features(model, view, choices.source)
        with found.optional("Padded pictures"):
            found.padding = measures.measure_padding(model, view, wanted)
    if choices.all_shards:
        found.shard_checks = measures.check_all_shards(model)
    with found.optional("Modelled speed"):
        if not choices.estimate:
            raise ExportError("--no-estimate was given.")
        from qnn_export.runtime.estimate import estimate  # imports ExecuTorch

        found.estimate = estimate(model.bundle)
    return found


def _cases(model: Model, path: Path) -> CasesResult:
    results = read_results(path)
    if results.manifest_sha256 != model.bundle.checksums[MANIFEST]:
        raise ExportError(f"{path} has another bundle's results. Run `eval --cases` again.")
    return results
