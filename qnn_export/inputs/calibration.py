"""Read the text and pictures from which rounding and activation ranges are measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qnn_export.errors import ExportError
from qnn_export.inputs.pictures import SAMPLE_PREFIX, locate_picture
from qnn_export.inputs.rows import is_json_lines, json_row, numbered_lines
from qnn_export.inputs.text import read_text

BUILT_IN = Path(__file__).with_name("calibration.jsonl")
_ROW_FORMS = 'write {"text": ...}, or {"prompt": ...} with an optional "answer" and "image"'


@dataclass(frozen=True)
class Sample:
    """Plain text when there is no answer and no image; else a chat turn, with `text` its prompt."""

    text: str
    answer: str | None = None
    images: tuple[str, ...] = ()  # Sources for open_picture.


def read_calibration(path: Path | None) -> list[Sample]:
    """Read plain text or JSON Lines; None gives the built-in set.

    A prompt row always gives a chat turn: its answer is "" where the row has none.
    """
    path = BUILT_IN if path is None else Path(path)
    text = read_text(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        raise ExportError(f"{path} is a table; give plain text (.txt) or JSON Lines (.jsonl)")
    samples = []
    if is_json_lines(path, text):
        for number, line in numbered_lines(text):
            try:
                samples.append(_sample(json_row(line), path.parent))
            except ExportError as error:
                raise ExportError(f"{path}, line {number}: {error}") from error
    elif text.strip():
        samples.append(Sample(text))
    if not samples:
        raise ExportError(f"{path} is empty; add text, or leave it out to use the built-in set")
    return samples


def _sample(row: dict[str, Any], folder: Path) -> Sample:
    key = "prompt" if "prompt" in row else "text"
    # An ignored "images" or "response" would calibrate on less than the user thinks.
    if unknown := row.keys() - ({"prompt", "answer", "image"} if key == "prompt" else {"text"}):
        raise ExportError(f"unexpected key {min(unknown)!r}; {_ROW_FORMS}")
    text, answer, images = row.get(key, ""), row.get("answer", ""), row.get("image", "")
    for name, value in ((key, text), ("answer", answer)):
        if not isinstance(value, str):
            raise ExportError(f"{name!r} is not a string; put its value in double quotes")
    if not text.strip():
        raise ExportError(f"{key!r} is missing or empty; {_ROW_FORMS}")
    if key == "text":
        return Sample(text)
    if isinstance(images, str):
        images = [images] if images else []
    if not isinstance(images, list) or not all(isinstance(name, str) for name in images):
        raise ExportError("'image' is not a file name; give one name or a list of names")
    return Sample(text, answer, tuple(_source(name.strip(), folder) for name in images))


def _source(name: str, folder: Path) -> str:
    # A missing picture is reported now, with its line, not minutes into an export.
    path = locate_picture(name.replace("\\", "/"), folder)
    return name if name.startswith(SAMPLE_PREFIX) else str(path.absolute())
