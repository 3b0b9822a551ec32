"""A family's parts, wired together in float32: what is exported, before any rounding."""

import torch
from torch.func import functional_call

from qnn_export.models import load_family
from qnn_export.passes.linear_to_conv import token_grid
from qnn_export.pipeline.plan import Plan
from qnn_export.recipes import load_recipe
from qnn_export.runtime.prompts import Prompter

_PADDING, _PAST = 16, 4


def plan_of(folder):
    return Plan(load_family(folder), folder, load_recipe("w8a16"), 256)


def prompter_of(folder):
    plan = plan_of(folder)
    table = plan.checkpoint.read(plan.position_table) if plan.position_table else None
    return Prompter(folder, plan.family, table)


@torch.no_grad()
def float_logits(folder, inputs):
    plan, prompt = plan_of(folder), prompter_of(folder).prompt(inputs)
    tokens, tower = len(prompt.ids), plan.family.tower
    wires = {"x": plan.checkpoint.read(plan.embedding)[prompt.ids]}
    wires |= {name: torch.zeros_like(wires["x"]) for name in (tower.outputs[1:] if tower else ())}
    for first, tile in prompt.tiles:
        patches, count = tile.patches + _PADDING * tower.resizable, len(tile.offsets)
        seen = _run(plan, plan.vision, tile.padded(patches), patches)
        for name in tower.outputs:
            wires[name][first : first + count] = seen[name].flatten(0, -2)[:count]
    angles = prompt.positions.float() @ plan.frequencies
    mask = torch.nn.functional.pad(torch.ones(tokens, tokens, dtype=torch.bool).tril(), (_PAST, 0))
    wires |= {"cos": angles.cos(), "sin": angles.sin(), "mask": mask}
    logits = _run(plan, [*plan.layers, plan.head], wires, tokens)["logits"]
    assert logits.shape[1:3] == token_grid(tokens)
    return logits.reshape(1, tokens, -1)


def _run(plan, parts, wires, tokens):
    for part in parts:
        shapes = part.piece.state_dict()
        weights = {k.replace("/", "."): v for k, v in plan.checkpoint.weights(part).items()}
        weights = {key: value.reshape(shapes[key].shape) for key, value in weights.items()}
        examples = zip(part.inputs, part.piece.examples(tokens, _PAST), strict=True)
        inputs = [
            blank if wire.startswith(("keys.", "values.")) else wires[wire].reshape(blank.shape)
            for wire, blank in examples
        ]
        outputs = functional_call(part.piece, weights, tuple(inputs), strict=True)
        wires |= zip(part.outputs, outputs, strict=True)
    return wires
