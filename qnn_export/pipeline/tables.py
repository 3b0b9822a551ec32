"""The tables that are looked up, not multiplied: token embeddings and learned positions."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from qnn_export.pipeline.plan import Plan
from qnn_export.quantizer.rotation import rotate_rows
from qnn_export.quantizer.weights import WEIGHT_FORMATS, round_to_nearest
from qnn_export.recipes import Place

_ROWS_AT_ONCE = 8192


def position_table(plan: Plan) -> torch.Tensor | None:
    return _turned(plan, plan.checkpoint.read(plan.position_table)) if plan.position_table else None


def host_tables(plan: Plan) -> dict[str, torch.Tensor]:
    pieces = [_rounded(plan, _turned(plan, rows)) for _, rows in _embedding_pieces(plan)]
    rows, scales = (torch.cat(column) for column in zip(*pieces, strict=True))
    tables = {"rows": rows, "scales": scales, "frequencies": plan.frequencies}
    places = position_table(plan)
    return tables if places is None else tables | {"places": places}


def embeddings(plan: Plan, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens' embeddings in float, and as the device has them."""
    exact = torch.empty(len(ids), plan.embedding.shape[1])
    for start, rows in _embedding_pieces(plan):
        here = (ids >= start) & (ids < start + len(rows))
        exact[here] = rows[ids[here] - start]
    exact = _turned(plan, exact)
    stored, scales = _rounded(plan, exact)
    return exact, stored.float() * scales


def _embedding_pieces(plan: Plan) -> Iterator[tuple[int, torch.Tensor]]:
    for start in range(0, plan.embedding.shape[0], _ROWS_AT_ONCE):
        yield start, plan.checkpoint.read(replace(plan.embedding, start=start, count=_ROWS_AT_ONCE))


def _turned(plan: Plan, rows: torch.Tensor) -> torch.Tensor:
    return rotate_rows(rows) if plan.recipe.rotate else rows


def _rounded(plan: Plan, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if plan.recipe.choose(Place("embedding")).weights.bits == 16:
        return rows.half(), torch.ones(len(rows), 1)
    rounded = round_to_nearest(rows, WEIGHT_FORMATS["int8"])
    return rounded.levels, rounded.scales[:, None]
