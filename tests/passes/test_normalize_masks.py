import pytest
import torch
from rewriting import Rewritten
from torch import randn

from qnn_export.graph.execute import run
from qnn_export.graph.rewrite import constants
from qnn_export.passes.fold_constants import fold_constants
from qnn_export.passes.mask_softmax import mask_softmax
from qnn_export.passes.normalize_masks import normalize_masks
from qnn_export.passes.normalize_views import normalize_views

LEAST = torch.finfo(torch.float32).min
FUTURE = torch.ones(6, 6, dtype=torch.bool).triu(1)
FORMS = {
    "masked_fill": lambda x, hide: x.masked_fill(hide, LEAST),
    "scaled afterwards": lambda x, hide: x.masked_fill(hide, -1e12) / 4,
    "reshaped afterwards": lambda x, hide: x.masked_fill(hide, LEAST).view(12, 6),
    "product": lambda x, hide: x + hide.float() * LEAST,
    "finite product": lambda x, hide: hide.float() * -1e4 + x,
    "choice": lambda x, hide: x + torch.where(hide, LEAST, 0.0)[None],
    "bias afterwards": lambda x, hide: x + hide * LEAST + x.sin(),
    "two masks": lambda x, hide: x + FUTURE * -1e9 + hide * -1e9,
}


def normalized(function, *inputs, **options):
    """With `mask_softmax`, which finishes the job."""
    earlier = [fold_constants, normalize_views, normalize_masks]
    result = Rewritten(mask_softmax, function, *inputs, after=earlier, tolerance=2e-3, **options)
    assert result.operators["amin"] == 1
    return result


def largest_value(result, *inputs):
    seen = []

    def watch(node, value):
        seen.append(0 if node.op == "placeholder" else float(value.float().abs().max()))

    run(result.module.graph, constants(result.module), inputs, watch)
    return max(seen)


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_is_found_even_if_the_example_hides_nothing(form):
    x = randn(2, 6, 6)
    result = normalized(lambda *x: FORMS[form](*x).softmax(-1), x, torch.zeros_like(FUTURE))
    result.check(x, FUTURE)
    assert largest_value(result, x, FUTURE) <= 3e4


@pytest.mark.parametrize("form", ["masked_fill", "product", "finite product", "choice"])
def test_a_row_that_is_all_hidden_is_as_in_pytorch(form):
    x = randn(2, 6, 6)
    normalized(lambda *x: FORMS[form](*x).softmax(-1), x, FUTURE).check(
        x, torch.ones_like(FUTURE).triu()
    )


@pytest.mark.parametrize("fill", [-torch.inf, LEAST, -1e4])
def test_a_constant_mask_keeps_its_bias(fill):
    mask = randn(6, 6).masked_fill(FUTURE, fill)
    assert normalized(lambda x: (x + mask).softmax(-1), randn(2, 6, 6)).largest_constant() < 100


def test_an_input_is_a_mask_if_calibration_saw_a_fill_in_it():
    x, mask = randn(6, 6), randn(6, 6).masked_fill(FUTURE, -torch.inf)
    observed = {"inputs_1": (-torch.inf, 3.0)}
    result = normalized(lambda x, mask: (x + mask).softmax(0), x, mask, observed=observed)
    assert largest_value(result, x, mask) <= 3e4


def test_an_ordinary_bias_is_left_alone():
    result = Rewritten(normalize_masks, lambda x, y: (x + y * 30).softmax(-1), *randn(2, 6))
    assert "where" not in result.operators
