"""Vision-only runs: save pictures' embeddings, and compare them with float."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import safetensors.torch
from pydantic import BaseModel

from qnn_export.evaluation.features import Distance, distance, see, view_of
from qnn_export.evaluation.outputs import Output
from qnn_export.evaluation.reference import Reference
from qnn_export.evaluation.results import Text
from qnn_export.evaluation.segments import SegmentResult, compare_segments
from qnn_export.runtime.loop import Wires
from qnn_export.runtime.model import Model

MARK = "qnn-export vision"


class PictureResult(BaseModel):
    image: Text
    patches: int
    tokens: int
    method: str
    seconds: float
    against_float: dict[str, Distance] = {}  # by tensor: transformers' tower, with no padding
    segments: list[SegmentResult] = []


class VisionResult(BaseModel):
    target: str
    pictures: list[PictureResult]

    def as_text(self) -> str:
        blocks = []
        for picture in self.pictures:
            lines = [
                f"{picture.image}: {picture.patches} patches in {picture.method} give"
                f" {picture.tokens} tokens, on target {self.target}."
            ]
            for name, apart in picture.against_float.items():
                lines.append(
                    f"{name} against transformers: cosine {_number(apart.cosine, 6)}, relative L2"
                    f" {_number(apart.relative_l2)}, {apart.not_finite} NaN or infinite."
                )
            blocks.append("\n".join(lines + _segment_table(picture.segments)))
        return "\n\n".join(blocks)


def _number(value: float | None, digits: int = 4) -> str:
    return "NaN" if value is None else f"{value:.{digits}f}"


def _segment_table(segments: Sequence[SegmentResult]) -> list[str]:
    if not segments:
        return []
    header = ["segment", "output", "cosine", "total L2", "own L2", "NaN"]
    rows = [header + ["L2 from simulation"] * bool(segments[0].simulation)]
    for each in segments:
        row = [" to ".join(dict.fromkeys([each.parts[0], each.parts[-1]])), each.output]
        row += [_number(each.total.cosine, 6), _number(each.total.relative_l2)]
        row += [_number(each.own.relative_l2), str(each.total.not_finite)]
        rows.append(row + ([_number(each.simulation.relative_l2, 5)] if each.simulation else []))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)]


@dataclass(frozen=True)
class VisionRun:
    out: Output | None = None
    compare: bool = False
    segment_blocks: int = 0
    source: str | None = None


def run_vision(model: Model, images: Sequence[str], asked: VisionRun) -> VisionResult:
    views = [view_of(model, image) for image in images]
    if asked.out:
        asked.out.check(model.bundle)
    reference, wanted = None, [Wires() for _ in views]
    if asked.compare or asked.segment_blocks:
        reference = Reference(model.bundle, asked.source)
        with reference.loaded(tower_only=True) as exact:
            wanted = [exact.see(view.inputs) for view in views]

    pictures, tensors = [], Wires()
    for n, (image, view, theirs) in enumerate(zip(images, views, wanted, strict=True)):
        seen = see(model, view.tile)
        tensors |= {_tensor_name(n, wire): rows.contiguous() for wire, rows in seen.rows.items()}
        result = PictureResult(
            image=image,
            patches=view.tile.patches,
            tokens=len(view.tile.offsets),
            method=seen.method,
            seconds=seen.seconds,
            against_float={
                _tensor_name(n, wire): distance(seen.rows[wire], rows)
                for wire, rows in theirs.items()
            },
        )
        pictures.append(result)
    if asked.out:
        # One entry, as safetensors orders several at random and the mark must come first.
        about = json.dumps({"written_by": MARK, "target": model.target, "images": list(images)})
        asked.out.write(safetensors.torch.save(tensors, {"about": about}))
    if reference and asked.segment_blocks:
        for result, view in zip(pictures, views, strict=True):
            result.segments = list(
                compare_segments(model, reference.checkpoint, view.tile, asked.segment_blocks)
            )
    return VisionResult(target=model.target, pictures=pictures)


def _tensor_name(picture: int, wire: str) -> str:
    return f"{picture}.{'embeddings' if wire == 'x' else wire.replace('deep', 'deepstack')}"
