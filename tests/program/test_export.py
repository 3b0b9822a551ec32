"""What `export` takes, what it refuses, and what the program that it returns does."""

import copy
import inspect
import math
import re

import pytest
import torch
import torch.nn.functional as F
from operators.operator_rows import Function, worst_decibels
from torch import nn, rand, randn

from qnn_export import ExportError, export
from qnn_export.graph.ops import aten
from qnn_export.htp.builders import BUILDERS
from qnn_export.htp.socs import find_soc
from qnn_export.program import AccuracyWarning, mending, workers


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def tiny():
    """A module, and its program."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8)).requires_grad_(False)
    return module, export(module, randn(4, 16), calibration=(randn(4, 16) for _ in range(8)))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if text in line)}"


def refusal(*arguments, **options):
    with pytest.raises(ExportError) as caught:
        export(*arguments, **options)
    (line,) = str(caught.value).splitlines()
    return line


def test_the_saved_file_runs_alone(tiny, tmp_path):
    (module, program), path, x = tiny, tmp_path / "a b.pte", randn(4, 16)
    path.write_text("an earlier file")
    program.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert worst_decibels(module(x), workers.emulator(find_soc("SM8650")).run(path, [x])) > 35


def test_a_failed_save_leaves_nothing(tiny, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("missing/model.pte", "folder"):
        with pytest.raises(ExportError, match="Cannot write"):
            tiny[1].save(tmp_path / name)
    assert list(tmp_path.rglob("*")) == [tmp_path / "folder"]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (lambda: [randn(5, 16)], r"shape \[5, 16\] as input 0, but the example had .*\[4, 16\]"),
        (lambda: [randn(4, 16).double()], "a float64 tensor"),
        (lambda: [randn(4, 16)] * 2, r"arguments \(_, _\), but the example had \(_\)"),
        (lambda: [randn(4, 16) * 100], "input 0 .* outside its range"),
        (lambda: [torch.full((4, 16), math.nan)], "input 0 .* holds NaN"),
    ],
)
def test_a_call_that_the_program_cannot_answer_is_refused(tiny, inputs, cause):
    with pytest.raises(ExportError, match=cause):
        tiny[1](*inputs())


def test_an_index_out_of_range_is_refused():
    program = export(nn.Embedding(10, 4), torch.tensor([1, 9]))
    with pytest.raises(ExportError, match="fails on these inputs"):
        program(torch.tensor([1, 10]))


def test_a_close_call_is_a_warning():
    program = export(Function(lambda x: x.argmax()), torch.arange(4.0))
    with pytest.warns(AccuracyWarning, match="integer results differ"):
        assert program(torch.tensor([2, 2.000001, 2, 2])) != 1


def test_keywords_and_nested_results():
    class Nested(nn.Module):
        def forward(self, x, pair, scale):
            return {"sum": x + pair[0] * scale, "rest": [pair[1].tanh(), None, 3]}

    def arguments():
        return {"x": rand(8), "pair": (rand(8), rand(2, 3)), "scale": 2}

    program, unseen = export(Nested(), arguments()), arguments()
    result = program(**dict(reversed(unseen.items())))
    torch.testing.assert_close(result, Nested()(**unseen), atol=1e-3, rtol=0)
    with pytest.raises(ExportError, match="fixed at export"):
        program(**unseen | {"scale": 3})


@pytest.mark.parametrize("recipe", ["w8a8", "w8a16"])
def test_a_buffer_carries_over_from_call_to_call(recipe):
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(4, 8))

        def forward(self, x):
            return self.total.add_(x) * 2

    module = Accumulator()
    program = export(module, rand(4, 8), recipe)
    assert torch.equal(module.total, torch.ones(4, 8))
    for x in rand(30, 4, 8):  # far beyond what calibration ran
        assert worst_decibels(module(x), program(x)) > 40


def test_an_input_that_is_written_is_written():
    module, example = Function(lambda x: x.mul_(2).sum(0)), rand(4, 8)
    ours, theirs, before = example.clone(), example.clone(), example.clone()
    program = export(module, example)
    assert worst_decibels([module(theirs), theirs], [program(ours), ours]) > 60
    assert torch.equal(example, before)


def test_the_program_does_not_follow_later_training():
    module, x = nn.Linear(16, 8).requires_grad_(False), randn(4, 16)
    program, frozen = export(module, x), copy.deepcopy(module)
    module.weight.zero_()
    assert worst_decibels(frozen(x), program(x)) > 35


def test_a_mask_that_the_example_did_not_use():
    module, x = Function(lambda x, m: F.scaled_dot_product_attention(x, x, x, m)), randn(2, 8, 16)
    program = export(module, (x, torch.zeros(8, 8)))
    mask = torch.full((8, 8), -math.inf).triu(1)
    assert worst_decibels(module(x, mask), program(x, mask)) > 40


def test_integers_far_beyond_the_example():
    module = Function(lambda i: (i + 1, i > 3))
    program, wide = export(module, torch.arange(8)), torch.arange(-4, 4) * 2**32
    assert worst_decibels(module(wide), program(wide)) == math.inf


def cancelling(x):
    shifted = x + 50
    return shifted - 50


def test_rounding_is_mended_with_a_wider_type():
    module, x = Function(cancelling), rand(8, 16) / 4
    assert worst_decibels(x, export(module, x, "w8a8", check=False)(x)) < 15
    program = export(module, x, "w8a8")
    assert worst_decibels(x, program(x)) > 30
    assert program.cpu_ops == []
    first = program.widened[0]
    assert (first.source, first.runs_in) == (line_of(cancelling, "x + 50"), "uint16")


def test_one_coarse_layer_among_many_is_found_from_gradients(monkeypatch):
    layers = [nn.Linear(16, 16, bias=False).requires_grad_(False) for _ in range(34)]
    for layer in layers:
        layer.weight.copy_(torch.eye(16)[torch.randperm(16)])  # exact in 8 bits
    layers[0].weight[0] = 0
    layers[1].weight.copy_(nn.init.orthogonal_(torch.empty(16, 16)))
    layers[1].weight[:, 0] = 50  # reads only zeros, but sets each row's scale
    module = nn.Sequential(*layers)
    monkeypatch.delattr(mending, "_worst_spans")
    with torch.inference_mode():
        program, unseen = export(module, randn(8, 16)), randn(8, 16)
    assert [(each.node, each.runs_in) for each in program.widened] == [("linear_1_conv1x1", "fp16")]
    assert worst_decibels(module(unseen), program(unseen)) > 40


def layered(x):
    hidden = (x * 2).sigmoid()
    wave = hidden.sin()
    return wave * 3 + x


def test_a_fault_of_the_backends_is_found_and_left_to_the_cpu(monkeypatch):
    def cosine(lower, node, x):
        return lower.emit("ElementWiseCos", [lower.read(node, x)], lower.result(node))

    monkeypatch.setitem(BUILDERS, aten.sin.default, cosine)
    program, unseen = export(Function(layered), randn(8, 16)), randn(8, 16)
    (moved,) = program.cpu_ops
    assert (moved.operator, moved.source) == ("aten.sin.default", line_of(layered, ".sin()"))
    assert "on the emulator" in moved.reason
    assert program.partitions == 2
    assert worst_decibels(layered(unseen), program(unseen)) > 50


def test_wrong_integers_are_refused_when_no_rounding_explains_them(monkeypatch):
    def add(lower, node, *operands):
        read = [lower.read(node, x) for x in operands]
        return lower.emit("ElementWiseAdd", read, lower.result(node))

    monkeypatch.setitem(BUILDERS, aten.maximum.default, add)
    zeros, ones = torch.zeros(4, dtype=torch.int32), torch.ones(4, dtype=torch.int32)
    program = export(Function(torch.maximum), (ones, zeros))
    with pytest.raises(ExportError, match=r"integer results differ .* in maximum"):
        program(ones, ones)


def without_a_kernel(x):
    x = x.exp()
    return x.lgamma()  # here


def with_a_data_dependent_shape(x):
    x = x.exp()
    return x[x > 1]  # here


def with_a_branch(x):
    x = x.exp()
    return x if x.sum() > 0 else -x  # here


def with_noise(x):
    x = x.exp()
    return F.dropout(x, training=True)  # here


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (without_a_kernel, r"^lgamma \(aten.lgamma.default\) .* no CPU kernel"),
        (with_a_data_dependent_shape, "^index .* makes a shape"),
        (with_a_branch, "^torch.export failed"),
        (with_noise, "is random"),
    ],
)
def test_a_refusal_names_the_node_and_the_users_line(function, cause):
    line = refusal(Function(function), randn(4, 8))
    assert re.search(cause, line)
    assert line_of(function, "# here") in line


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"module": torch.relu}, "torch.nn.Module"),
        ({"module": nn.BatchNorm1d(4), "example_inputs": torch.eye(4)}, "Call module.eval()"),
        ({"example_inputs": "text"}, "example_inputs must be"),
        ({"recipe": "w3a3"}, "w3a3"),
        ({"soc": "SM1"}, "Unknown SoC"),
        ({"calibration": []}, "no samples"),
        ({"calibration": torch.ones(2, 4)}, "iterable of samples"),
        ({"calibration": [torch.ones(4), torch.ones(5)]}, "Calibration sample 1"),
    ],
)
def test_a_bad_argument_gets_one_line(change, cause):
    assert cause in refusal(**{"module": nn.ReLU(), "example_inputs": torch.ones(4)} | change)
