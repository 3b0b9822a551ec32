import pytest
import torch
from rewriting import Rewritten
from torch import rand, randn

from qnn_export.graph import nodes
from qnn_export.passes.decompose_reductions import decompose_reductions


@pytest.mark.parametrize(
    ("function", "gone"),
    [
        (lambda x: (x.max(), x.min()), "max"),
        (lambda x: (*x.max(-2), *x.min(0, keepdim=True)), "max"),
        (lambda x: (*x.topk(2, 1), *x.topk(3, largest=False)), "topk"),
        (lambda x: (*x.sort(0), *x.sort(descending=True)), "sort"),
        (lambda x: (x.var(), x.var((0, -1), correction=0, keepdim=True), x.std(1)), "var"),
        (lambda x: (x.prod(-1), x[0, 0].prod()), "prod"),
        (lambda x: (x.any(), (x > 1).any(1), (x > -1).all((0, 2))), "any"),
        (lambda x: (x * 100).log_softmax(1), "_log_softmax"),
        (lambda x: (x.median(), *x.median(1), *x.median(-1, keepdim=True)), "median"),
        (lambda x: (*x.kthvalue(2, 0), *x.kthvalue(5)), "kthvalue"),
    ],
)
def test_the_operator_is_gone(function, gone):
    assert gone not in Rewritten(decompose_reductions, function, randn(3, 4, 5)).operators


def test_axes_and_types_are_explicit():
    def count(mask):
        return mask.sum(), mask.sum(-1), mask.cumsum(0), mask.float().argmax()

    result = Rewritten(decompose_reductions, count, rand(3, 4) > 0.5)
    assert [node.args[1] for node in result.named("sum")] == [[0, 1], [1]]
    assert all(
        nodes.dtype(n.args[0]) == torch.int64 for n in result.named("sum") + result.named("cumsum")
    )
    assert result.named("argmax")[0].args[1] == 0


@pytest.mark.parametrize("right", [False, True])
def test_values_on_a_border(right):
    def buckets(x, borders):
        return (
            torch.bucketize(x, borders[0], right=right),
            torch.searchsorted(borders, x, right=right, out_int32=True),
        )

    borders = torch.tensor([[-1.0, 0, 0, 2], [-3, 1, 2, 9]])
    result = Rewritten(decompose_reductions, buckets, torch.arange(-3.0, 3).repeat(2, 1), borders)
    assert not {"bucketize", "searchsorted"} & set(result.operators)


def test_a_sum_of_integers_is_a_running_one():
    wide = torch.randint(-(2**40), 2**40, (3, 4, 5))
    result = Rewritten(decompose_reductions, lambda i: (i.sum((0, -1)), i.sum()), wide, tolerance=0)
    assert "sum" not in result.operators
