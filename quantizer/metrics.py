"""How far a quantized result is from the float one."""

import math

import torch

from qnn_export.bundle.manifest import Accuracy

_ROWS_AT_ONCE = 64


def relative_error(actual: torch.Tensor, wanted: torch.Tensor) -> float:
    """Squared error over squared size, token by token, so that a huge token hides nothing."""
    norm = torch.linalg.vector_norm
    sizes = norm(wanted, dim=-1)
    shares = norm(actual - wanted, dim=-1) / sizes.clamp(min=float(sizes.median()) * 1e-3 + 1e-20)
    return float(shares.square().mean().nan_to_num(nan=1e6, posinf=1e6))


class Scores:
    """Next-token predictions against the float model's, gathered over any number of sequences."""

    def __init__(self) -> None:
        self._tokens = self._predicted = self._agreed = 0
        self._kl = self._loss = self._float_loss = self._float_entropy = 0.0
        self._float_total: torch.Tensor | float = 0.0

    def add(self, actual: torch.Tensor, wanted: torch.Tensor, following: torch.Tensor) -> None:
        """Logits are [tokens, vocabulary]; `following` is each token's successor, or -1."""
        pieces = (each.split(_ROWS_AT_ONCE) for each in (actual, wanted, following))
        for ours, theirs, ids in zip(*pieces, strict=True):
            ours, theirs = ours.float().log_softmax(-1), theirs.float().log_softmax(-1)
            chances, known = theirs.exp(), (ids >= 0).nonzero()[:, 0]
            self._tokens += len(ids)
            self._predicted += len(known)
            self._agreed += int((ours.argmax(-1) == theirs.argmax(-1)).sum())
            self._kl += float((chances * (theirs - ours)).sum())
            self._loss -= float(ours[known, ids[known]].sum())
            self._float_loss -= float(theirs[known, ids[known]].sum())
            self._float_entropy -= float((chances * theirs).sum())
            self._float_total = self._float_total + chances.sum(0)

    def information(self) -> float:
        """The KL of the best model that ignores its input: what there is to lose."""
        usual = torch.as_tensor(self._float_total) / self._tokens
        return float(torch.special.entr(usual).sum()) - self._float_entropy / self._tokens

    def accuracy(self) -> Accuracy:
        def perplexity(loss: float) -> float:
            return math.exp(min(loss / max(self._predicted, 1), 700))

        return Accuracy(
            tokens=self._tokens,
            kl=self._kl / self._tokens,
            top1=self._agreed / self._tokens,
            perplexity=perplexity(self._loss),
            float_perplexity=perplexity(self._float_loss),
        )
