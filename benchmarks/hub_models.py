"""Export five hub models as they are, and compare the emulator with float on unseen inputs.

    python benchmarks/hub_models.py [NAME ...] [--recipe w8a16] [--soc SM8650]

Prints one row of the table in docs/modules.md for each. DETR's backbone needs `pip install timm`.
"""

import argparse
import collections
import logging
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import skimage
import torch
import transformers
from PIL import Image

import qnn_export

PICTURES = Path(skimage.__file__).parent / "data"
SEEN_PICTURES = [
    *("astronaut.png", "rocket.jpg", "camera.png", "hubble_deep_field.jpg"),
    *("ihc.png", "brick.png", "horse.png", "page.png"),
]
UNSEEN_PICTURES = ["chelsea.png", "coffee.png", "motorcycle_left.png"]
SEEN_TEXTS = [
    "The train to the coast leaves at a quarter past nine.",
    "How do I reset my password?",
    "Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.",
    "Yes.",
    "She sold the house in 1987, moved abroad, and never once wrote to any of her old friends.",
    "The compiler reported three errors and a warning.",
    "Stir the onions until they are soft, then add the rice.",
    "Interest rates fell for the second month in a row.",
]
UNSEEN_TEXTS = [
    "A cat is asleep on the windowsill.",
    "Which planet has the most moons?",
    "After the storm, volunteers spent two weeks clearing fallen trees from the mountain roads.",
]
TOKENS = 32


def top_class(want: Any, got: Any) -> tuple[float, float]:
    return float(want.logits.argmax() == got.logits.argmax()), 1


def cosine(want: Any, got: Any) -> tuple[float, float]:
    pooled = (result.last_hidden_state[0, 0] for result in (want, got))
    return float(torch.cosine_similarity(*pooled, dim=0)), 1


def detections(want: Any, got: Any) -> tuple[float, float]:
    """Of the float model's confident objects, how many keep their label and, to 2%, their box."""
    confident = want.logits.softmax(-1)[..., :-1].amax(-1) > 0.7
    same_label = want.logits.argmax(-1) == got.logits.argmax(-1)
    same_box = (want.pred_boxes - got.pred_boxes).abs().amax(-1) < 0.02
    return float((confident & same_label & same_box).sum()), float(confident.sum())


@dataclass(frozen=True)
class Model:
    repository: str
    kind: str
    score: Callable[[Any, Any], tuple[float, float]]
    size: dict[str, int] | None = None


CLASSIFIER = "AutoModelForImageClassification"
MODELS = {
    "resnet-50": Model("microsoft/resnet-50", CLASSIFIER, top_class),
    "vit-base-patch16-224": Model("google/vit-base-patch16-224", CLASSIFIER, top_class),
    "dinov2-small": Model("facebook/dinov2-small", "AutoModel", cosine),
    "all-MiniLM-L6-v2": Model("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", cosine),
    "detr-resnet-50": Model(
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        detections,
        {"height": 384, "width": 512},
    ),
}


def samples(model: Model) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The inputs to calibrate on, and those to measure on."""
    if model.repository.startswith("sentence-transformers"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model.repository)
        padded = {"padding": "max_length", "max_length": TOKENS, "return_tensors": "pt"}
        inputs = [tokenizer(text, **padded) for text in SEEN_TEXTS + UNSEEN_TEXTS]
        return list(map(dict, inputs[: len(SEEN_TEXTS)])), list(
            map(dict, inputs[len(SEEN_TEXTS) :])
        )
    processor = transformers.AutoImageProcessor.from_pretrained(model.repository)
    options = {"size": model.size} if model.size else {}

    def read(name: str) -> dict[str, Any]:
        picture = Image.open(PICTURES / name).convert("RGB")
        return dict(processor(picture, return_tensors="pt", **options))

    return list(map(read, SEEN_PICTURES)), list(map(read, UNSEEN_PICTURES))


def decibels(want: Any, got: Any) -> float:
    """In the worst of the outputs."""
    pairs = zip(want.values(), got.values(), strict=True)
    return min(10 * math.log10(w.square().sum() / (w - g).square().sum()) for w, g in pairs)


def measure(name: str, recipe: str, soc: str) -> str:
    model = MODELS[name]
    module = getattr(transformers, model.kind).from_pretrained(model.repository).eval()
    (example, *calibration), unseen = samples(model)
    start = time.perf_counter()
    program = qnn_export.export(module, example, recipe, soc, calibration)
    seconds = time.perf_counter() - start
    for placement in program.cpu_ops + program.widened:
        logging.getLogger("qnn_export").info("%s", placement)
    with torch.no_grad():
        results = [(module(**inputs), program(**inputs)) for inputs in unseen]
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "model.pte"))
        megabytes = Path(folder, "model.pte").stat().st_size / 1e6
    agreements = [decibels(*pair) for pair in results]
    scores = [model.score(*pair) for pair in results]
    if model.score is cosine:
        task = f"first token's cosine {min(score for score, _ in scores):.4f} or more"
    else:
        what = "top classes" if model.score is top_class else "objects"
        task = "{:.0f} of {:.0f} {}".format(*map(sum, zip(*scores, strict=True)), what)
    on_cpu = collections.Counter(op.operator.split(".")[1] for op in program.cpu_ops)
    cells = [
        name,
        f"{min(agreements):.1f} to {max(agreements):.1f} dB",
        task,
        program.partitions,
        ", ".join(f"{count} `{operator}`" for operator, count in on_cpu.items()) or "none",
        len(program.widened),
        f"{megabytes:.0f} MB",
        f"{seconds:.0f} s",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--recipe", default="w8a16")
    parser.add_argument("--soc", default="SM8650")
    parser.add_argument("--verbose", action="store_true", help="show what the check mends")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"unknown model {unknown.pop()!r}; choose from {', '.join(MODELS)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if args.verbose:
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("qnn_export").setLevel(logging.INFO)
    for name in args.names or MODELS:
        print(measure(name, args.recipe, args.soc), flush=True)


if __name__ == "__main__":
    main()
