"""Rounding with error feedback (GPTQ), on the device's exact grid.

Inputs are correlated, so the error made on one input's weights can be partly cancelled by those
not yet rounded. With the Hessian factored as M Mᵀ, M upper triangular, the output error is |E M|²,
and each column of E is chosen given the earlier ones.
"""

import torch

from qnn_export.graph.execute import linear
from qnn_export.quantizer.weights import (
    MAX_MULTIPLIER,
    QuantizedWeight,
    WeightFormat,
    covering_steps,
    usable_scales,
)

_DAMPING = 0.01
# With few tokens for each input, many of the correlations seen are chance, and are discounted.
_DOUBT = 2.0
_BATCH = 64  # columns whose feedback is gathered by one matrix product
_PANEL = 512
# Steps tried, as shares of the one that clips nothing.
_BLOCK_STEPS = (1.1, 1.0, 0.9, 0.8)
_CHANNEL_STEPS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)


class Hessian:
    """What rounding needs to know about a layer's inputs, given as [tokens, inputs]."""

    def __init__(self, inputs: torch.Tensor) -> None:
        energy = inputs.square().sum(0)
        energy *= 1 + _DOUBT * inputs.shape[1] / len(inputs)
        self.importance = energy + _DAMPING * energy.mean().clamp(min=1e-20)
        rising = self.importance.argsort(stable=True)
        # The most important input is rounded first, while most others can still make up for it.
        self.order = rising.flip(0)
        matrix = _lower_gram(inputs.t()[rising])
        matrix.diagonal().copy_(self.importance[rising])
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if failed:  # too ill-conditioned for float32
            matrix.diagonal().add_(10 * _DAMPING * self.importance.mean())
            factor = torch.linalg.cholesky(matrix)
        del matrix
        self.factor = factor.flip(0, 1)

    def solve(self, right: torch.Tensor) -> torch.Tensor:
        """`right` times the inverse Hessian."""
        solve = torch.linalg.solve_triangular
        half = solve(self.factor, right.t()[self.order], upper=True)
        return solve(self.factor.t(), half, upper=False)[self.order.argsort()].t()


def _lower_gram(rows: torch.Tensor) -> torch.Tensor:
    gram = rows.new_zeros(len(rows), len(rows))
    for start in range(0, len(rows), _PANEL):
        stop = start + _PANEL
        gram[start:stop, :stop] = linear(rows[start:stop], rows[:stop])
    return gram


def round_with_feedback(
    weight: torch.Tensor, format: WeightFormat, hessian: Hessian
) -> QuantizedWeight:
    scales, multipliers = _search_steps(weight, format, hessian.importance)
    steps = (scales[:, None] * multipliers).t().contiguous()  # [blocks, outputs]
    blocks = (hessian.order // (format.block or weight.shape[1])).tolist()
    errors = weight.t()[hessian.order]  # each row holds weights until they are rounded
    levels = torch.empty_like(errors, dtype=torch.int8)
    for start in range(0, len(errors), _BATCH):
        stop = min(start + _BATCH, len(errors))
        columns = hessian.factor[:stop, start:stop]
        feedback = (columns / columns.diagonal(-start)).t().contiguous()
        wanted = torch.addmm(errors[start:stop], feedback[:, :start], errors[:start])
        for at in range(start, stop):
            row, step = wanted[at - start], steps[blocks[at]]
            row.addmv_(errors[start:at].t(), feedback[at - start, start:at])
            row.div_(step).round_().clamp_(*format.levels)
            errors[at].addcmul_(row, step, value=-1)
        levels[start:stop] = wanted
    return QuantizedWeight(
        format.bits,
        levels[hessian.order.argsort()].t().contiguous(),
        scales,
        multipliers.to(torch.uint8) if format.block else None,
    )


def _search_steps(
    weight: torch.Tensor, format: WeightFormat, importance: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each channel's scale and each block's multiplier, for the least weighted error."""
    size = format.block or weight.shape[1]
    shares = weight.new_tensor(_BLOCK_STEPS if format.block else _CHANNEL_STEPS)[:, None, None]
    importance = importance.view(-1, size)
    found_scales, found_multipliers = [], []
    for rows in weight.split(max(2**16 // weight.shape[1], 1)):  # stays in the CPU's cache
        blocks = rows.unflatten(1, (-1, size))
        covering = covering_steps(blocks, format)
        scales = usable_scales(covering.amax(1) / (MAX_MULTIPLIER if format.block else 1))
        tried = shares.expand(-1, *covering.shape)
        if format.block:
            tried = (tried * covering / scales[:, None]).round().clamp(1, MAX_MULTIPLIER)
        scaled = blocks / (scales[:, None] * tried)[..., None]
        missed = scaled.round().clamp_(*format.levels).sub_(scaled).square_()
        losses = missed.mul_(importance).sum(-1) * tried.square()
        best = tried.gather(0, losses.argmin(0, keepdim=True))[0]
        found_scales.append(scales if format.block else scales * best[:, 0])
        found_multipliers.append(best if format.block else torch.ones_like(best))
    return torch.cat(found_scales), torch.cat(found_multipliers)
