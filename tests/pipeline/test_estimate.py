"""`qnn-export estimate`."""

import json

import pytest

from qnn_export import cli


@pytest.fixture
def estimate(bundle, capsys):
    def run(*options):
        assert cli.main(["estimate", str(bundle("qwen2_vl")), *options]) == 0
        return capsys.readouterr().out

    return run


def test_each_method_that_a_request_runs_has_a_cost(estimate):
    result = json.loads(estimate("--json"))
    methods = result["methods"]
    cycles = {name: method["cycles"] for name, method in methods.items()}

    assert result["chip"] == "SA8797"
    tokens = {"prefill": 128, "decode": 1, "head": 1, "vision_24": 24, "vision_80": 80}
    assert {name: method["tokens"] for name, method in methods.items()} == tokens
    assert 0 < cycles["decode"] < cycles["prefill"]
    assert 0 < cycles["vision_24"] < cycles["vision_80"]
    first = result["first_token"][-1]
    assert first["cycles"] == cycles["vision_80"] + cycles["prefill"] + cycles["head"]
    step = methods["decode"]["microseconds"] + methods["head"]["microseconds"]
    assert result["tokens_per_second"] == pytest.approx(1e6 / step)
    assert result["bytes_read_per_token"] > 0.9 * result["weight_bytes_per_token"]


def test_figures_are_labelled_as_modelled(estimate):
    heading = estimate().splitlines()[0]
    assert heading.startswith("Modelled, not measured")
    assert "SA8797" in heading and "SM8650" in heading


def test_a_chip_without_a_cycle_model_is_refused(bundle, refusal):
    assert "SA8797 or SA8255" in refusal("estimate", bundle("qwen2_vl"), "--chip", "SM8650")
