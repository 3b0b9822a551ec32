"""Write a random bf16 checkpoint at a real model's sizes, to measure an export's time and memory.

Usage: python benchmarks/random_checkpoint.py MODEL FOLDER [--layers N]

Its answers mean nothing, and its tokenizer is the tests' small one.
"""

import argparse
import copy
import json
import sys
from itertools import groupby
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import save_file

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/models")]
from checkpoints import QWEN_IDS, TEXT, loader_of, processor_of, randomize
from hub_configs import CONFIGS

# By name: the family whose processor it takes, and its config.json.
MODELS = {
    "qwen2-vl-2b": ("qwen2_vl", CONFIGS["Qwen2-VL-2B"] | QWEN_IDS),
    "qwen3-vl-2b": ("qwen3_vl", CONFIGS["Qwen3-VL-2B"] | QWEN_IDS),
    "smollm2-135m": ("llama", CONFIGS["SmolLM2-135M"]),
}


def write_checkpoint(model: str, folder: Path, layers: int | None = None) -> None:
    family, settings = copy.deepcopy(MODELS[model])
    text = settings.get("text_config", settings)
    text |= {key: TEXT[key] for key in ("bos_token_id", "eos_token_id")}
    text["num_hidden_layers"] = layers or text["num_hidden_layers"]
    config = hf.AutoConfig.for_model(**settings)
    with torch.device("meta"):
        shapes = dict(loader_of(config).from_config(config).named_parameters())

    folder.mkdir(parents=True)
    torch.manual_seed(0)
    places = {}
    # A shard for each layer, so that only one is ever in memory.
    for number, (_, names) in enumerate(groupby(shapes, _layer_of)):
        tensors = {
            name: randomize(name, torch.empty(shapes[name].shape, dtype=torch.bfloat16))
            for name in names
        }
        save_file(tensors, folder / (shard := f"model-{number:05}.safetensors"), {"format": "pt"})
        places |= dict.fromkeys(tensors, shard)
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))
    config.save_pretrained(folder)
    processor_of(family).save_pretrained(folder)


def _layer_of(name: str) -> str:
    return next((word for word in name.split(".") if word.isdigit()), "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--layers", type=int, help="decoder layers (the real model's number)")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists. Give a new folder.")
    if options.layers is not None and options.layers < 1:
        parser.error("--layers must be 1 or more.")
    write_checkpoint(**vars(options))
