"""Read evaluation cases: an id, an optional picture, a prompt and an optional expected answer."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qnn_export.errors import ExportError
from qnn_export.inputs.pictures import SAMPLE_PREFIX, locate_picture
from qnn_export.inputs.rows import is_json_lines, json_row, numbered_lines
from qnn_export.inputs.table import PROSE_DELIMITERS, Row, split_rows
from qnn_export.inputs.text import read_text

_FIELDS = ["id", "image", "prompt", "expected"]
_FIELD_NAMED = {
    **dict.fromkeys(("id", "caseid", "case"), "id"),
    **dict.fromkeys(("image", "imagefile", "imagepath", "picture"), "image"),
    **dict.fromkeys(("prompt", "question"), "prompt"),
    **dict.fromkeys(("expected", "expectedanswer", "answer"), "expected"),
    **dict.fromkeys(("note", "notes", "comment", "comments", "remarks"), "notes"),  # Not read.
}
_NAMES = "case_id, image_file, prompt, expected and notes"
_DELIMITER = re.compile(r"[|\t,;]")


@dataclass(frozen=True)
class Case:
    id: str  # Safe as a file name, and unique in any letter case.
    image: str | None  # A source for open_picture: an absolute path, or sample:NAME.
    prompt: str
    expected: str | None = None


@dataclass(frozen=True)
class BadRow:
    line: int
    message: str  # The cause and the mend.

    def __str__(self) -> str:
        return f"line {self.line}: {self.message}"


_Record = tuple[int, dict[str, Any]] | BadRow


def read_cases(path: str | Path) -> list[Case | BadRow]:
    """Return the rows in order. Only an unreadable or empty file, or a bad header, is an error."""
    path = Path(path)
    text = read_text(path)
    records = _json_records(text) if is_json_lines(path, text) else _table_records(text, path)
    folder = path.parent.resolve()
    results: list[Case | BadRow] = []
    first_lines: dict[str, int] = {}
    for record in records:
        if isinstance(record, BadRow):
            results.append(record)
            continue
        line, fields = record
        try:
            case = _case(fields, folder)
            # Ids name files, and many file systems ignore letter case.
            if (first := first_lines.setdefault(case.id.casefold(), line)) != line:
                raise ExportError(f"the id {case.id!r} is already on line {first}; rename one")
            results.append(case)
        except ExportError as error:
            results.append(BadRow(line, str(error)))
    if not results:
        raise ExportError(f"{path} has no cases; add rows of case_id|image_file|prompt")
    return results


def _json_records(text: str) -> Iterator[_Record]:
    for number, line in numbered_lines(text):
        try:
            row = json_row(line)
            yield number, dict(zip(_fields(row), row.values(), strict=True))
        except ExportError as error:
            yield BadRow(number, str(error))


def _table_records(text: str, path: Path) -> Iterator[_Record]:
    delimiter = _delimiter(text)
    rows = list(split_rows(text, delimiter))
    header = next((row for row in rows if _is_header(row.cells)), None)
    if header:
        columns = _columns(header, path)
    elif delimiter in PROSE_DELIMITERS and any(len(row.cells) == 3 for row in rows):
        columns = _FIELDS[:3]  # Beside rows of three cells, a fourth may be half a prompt.
    else:
        columns = _FIELDS
    # Only a last, optional cell may be left off, and not in CSV, where rows of several lengths
    # would hide a stray comma.
    is_fixed = header and delimiter in PROSE_DELIMITERS
    fewest = len(columns) - (columns[-1] in ("expected", "notes") and not is_fixed)
    for row in rows:
        if row.comment:
            # Where the prompt comes first, "# of cats?" may be a case.
            if header and row.line > header.line and columns[0] != "id":
                yield BadRow(row.line, "this may be a case or a comment; quote it or remove it")
        elif row.fault:
            yield BadRow(row.line, row.fault)
        elif header and row.line < header.line:
            yield BadRow(row.line, "this is above the header; move it, or start it with #")
        elif _is_header(row.cells):
            if _columns(row, path) != columns:
                raise ExportError(f"{path}, line {row.line}: a second header differs; keep one")
        elif any(row.cells[len(columns) :]) or len(row.cells) < fewest:
            yield BadRow(
                row.line,
                f"found {len(row.cells)} field(s), not {delimiter.join(columns)!r}; give every "
                f"row those fields, and put text with {delimiter!r} in quoted CSV or JSON Lines",
            )
        else:
            yield row.line, dict(zip(columns, row.cells, strict=False))


def _delimiter(text: str) -> str:
    """Return the header's separator or, without a header, the one that follows most ids."""
    votes: Counter[str] = Counter()
    for _, line in numbered_lines(text):
        if found := _DELIMITER.search(line):
            if _is_header(line.replace('"', "").split(found[0])):
                return found[0]
            votes[found[0]] += 1
    return votes.most_common(1)[0][0] if votes else "|"


def _field(name: str) -> str | None:
    return _FIELD_NAMED.get(re.sub(r"[\s_-]", "", name.lower()))


def _is_header(cells: list[str]) -> bool:
    return sum(_field(cell) is not None for cell in cells) >= 2


def _columns(header: Row, path: Path) -> list[str]:
    names = list(header.cells)
    while not names[-1]:  # Spreadsheets pad rows with empty cells.
        names.pop()
    try:
        columns = _fields(names)
        if not {"id", "prompt"} <= set(columns):
            raise ExportError("the header needs both case_id and prompt; add the missing column")
    except ExportError as error:
        raise ExportError(f"{path}, line {header.line}: {error}") from error
    return columns


def _fields(names: Iterable[str]) -> list[str]:
    fields = []
    for name in names:
        # An ignored, misspelt "image" would run the case without its picture.
        if (field := _field(name)) is None:
            raise ExportError(f"unknown field {name!r}; use only {_NAMES}")
        if field in fields:
            raise ExportError(f"{name!r} gives the {field} a second time; keep one")
        fields.append(field)
    return fields


def _case(fields: dict[str, Any], folder: Path) -> Case:
    for name in _FIELDS:
        if type(fields.get(name, "")) not in (str, int):
            raise ExportError(f"the {name} is not a string; give one value, in double quotes")
    case_id, image, prompt, expected = (str(fields.get(name, "")).strip() for name in _FIELDS)
    for name, value in (("id", case_id), ("prompt", prompt)):
        if not value:
            raise ExportError(f"the {name} is missing; add one")
    if re.search(r'^\.|[/\\:*?"<>|]', case_id) or not case_id.isprintable():
        raise ExportError(f"the id {case_id!r} cannot name a file; use letters, digits, - and _")
    if len(case_id.encode()) > 200:
        raise ExportError("the id is over 200 bytes long; shorten it")
    return Case(case_id, _source(image, folder) if image else None, prompt, expected or None)


def _source(name: str, folder: Path) -> str:
    found = locate_picture(name.replace("\\", "/"), folder)
    if name.startswith(SAMPLE_PREFIX):
        return name
    target = found.resolve()
    if not target.is_relative_to(folder):
        raise ExportError(f"picture {name!r} is outside {folder}; copy it into that folder")
    return str(target)
