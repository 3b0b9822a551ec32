"""The simulation predicts the emulator on LPBQ weights."""

import json

import pytest
import torch

from qnn_export.bundle.folder import checksums_of
from qnn_export.bundle.manifest import PartSummary
from qnn_export.bundle.network import Network, graph_file
from qnn_export.bundle.parts import TABLES, part_file, save_part, save_tensors
from qnn_export.graph.capture import capture
from qnn_export.graph.rewrite import constants
from qnn_export.graph.storage import to_json
from qnn_export.htp.socs import find_soc
from qnn_export.passes import run_passes
from qnn_export.quantizer.encodings import encode
from qnn_export.quantizer.gptq import Hessian, round_with_feedback
from qnn_export.quantizer.pt2e import observe_ranges
from qnn_export.quantizer.simulation import Quantized
from qnn_export.quantizer.weights import WEIGHT_FORMATS
from qnn_export.runtime.agreement import check_shards
from qnn_export.runtime.simulation import Simulation


@pytest.mark.parametrize("format", ["lpbq32", pytest.param("lpbq16", marks=pytest.mark.slow)])
def test_one_layer_matches_at_70_decibels(format, tmp_path, record_property):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(512, 256), torch.randn(1, 8, 16, 512)
    layer.weight.data *= torch.randn(256, 16).exp().repeat_interleave(32, 1)  # unlike blocks
    module = run_passes(capture(layer, (x,)))
    held = dict(constants(module))
    hessian = Hessian(x.flatten(0, -2).clone())
    held["weight"] = round_with_feedback(held["weight"], WEIGHT_FORMATS[format], hessian)
    assert held["weight"].levels.min() == -8
    encodings = encode(module.graph, held, observe_ranges(module, [(x,)]), lambda node: 16)

    wiring = {"name": "layer", "structure": "layer", "inputs": ["x"], "outputs": ["y"]}
    sizes = {"weight_bytes": 1, "formats": {}, "own_error": 0, "total_error": 0, "widened": []}
    summary = PartSummary(**wiring, **sizes)
    save_part(tmp_path / part_file("layer"), Quantized(held, encodings), summary)
    (tmp_path / graph_file("forward", "layer")).write_text(json.dumps(to_json(module.graph)))
    unused = dict.fromkeys(("rows", "scales", "frequencies"), torch.zeros(1))
    save_tensors(tmp_path / TABLES, unused)
    network = Network(tmp_path, ["layer"], checksums_of(tmp_path))
    simulation = Simulation(network, {"forward": network.describe("forward", 128, [["layer"]])})

    (check,) = check_shards(simulation, find_soc("SM8650"), "forward", {"x": x})
    record_property("decibels", check.decibels)
    assert check.decibels >= 70
