"""Plant the outliers that are reported of real Qwen models."""

import checkpoints
import torch

from qnn_export.inputs.calibration import read_calibration
from qnn_export.inputs.pictures import open_picture


@torch.no_grad()
def plant_in_decoder(model, token):
    """`token` alone wakes one neuron, which makes it 10,000 times the others. Keys get a bias."""
    layer, embedding = model.model.layers[0], model.model.embed_tokens.weight
    embedding[:, 0], embedding[token, 0] = 0, 30
    layer.self_attn.o_proj.weight[0] = layer.self_attn.o_proj.bias[0] = 0
    for projection in (layer.mlp.gate_proj, layer.mlp.up_proj):
        projection.weight[0], projection.weight[0, 0] = 0, 30
    layer.mlp.down_proj.weight[:, 0], layer.mlp.down_proj.weight[1, 0] = 0, 0.1
    for each in model.model.layers:
        each.self_attn.k_proj.bias.view(-1, 2, 16)[..., -1] = 400  # on the slowest rotary pair


@torch.no_grad()
def plant_in_tower(model):
    """A fifth of the patches wake one neuron, which takes a channel past the range of fp16."""
    mlp, seen = model.model.visual.blocks[0].mlp, []
    hook = mlp.fc1.register_forward_hook(lambda *call: seen.append(call[-1][:, 0]))
    names = {name for sample in read_calibration(None) for name in sample.images}
    pictures = [open_picture(name).resize((224, 168)) for name in sorted(names)]
    inputs = checkpoints.processor_of("qwen2_vl").image_processor(pictures, return_tensors="pt")
    model.model.visual(inputs["pixel_values"], inputs["image_grid_thw"])
    hook.remove()
    threshold = seen[0].quantile(0.8)
    gain = 1000 / (seen[0].max() - threshold)
    mlp.fc1.weight[0] *= gain
    mlp.fc1.bias[0] = (mlp.fc1.bias[0] - threshold) * gain
    mlp.fc2.weight[:, 0], mlp.fc2.weight[1, 0] = 0, 100


def write_loud_decoder(folder):
    model = checkpoints.build("llama")
    plant_in_decoder(model, checkpoints.tokenizer()(".")["input_ids"][0])
    return checkpoints.write(folder, "llama", model)


def write_loud_tower(folder):
    model = checkpoints.build("qwen2_vl")
    plant_in_tower(model)
    return checkpoints.write(folder, "qwen2_vl", model)
