"""Split a cases table into rows of cells, so that a broken row costs only itself."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from qnn_export.errors import ExportError
from qnn_export.inputs.rows import is_comment

PROSE_DELIMITERS = ",;"  # These also occur in sentences, so an extra cell may be half a prompt.
_QUOTED = re.compile(r'"([^"]|"")*"?')
_PICTURE = r"(sample:\w+|[^,;]*\.(jpe?g|png|webp|avif|gif|bmp|tiff?|p[bgp]m))"


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str] = field(default_factory=list)
    fault: str | None = None
    comment: bool = False


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield each row that is not empty. Quotes work as in CSV, except between bars."""
    lines = [f"{line}\n" for line in text.split("\n")]
    start = 0
    while start < len(lines):
        length = 1
        if is_comment(lines[start]):
            yield Row(start + 1, comment=True)
        else:
            try:
                if delimiter == "|":
                    cells = _split_at_bars(lines[start])
                else:
                    cells, length = _split_quoted(lines, start, delimiter)
                if any(cells):
                    yield Row(start + 1, cells)
            except ExportError as error:
                yield Row(start + 1, fault=str(error))
        start += length


def _split_at_bars(line: str) -> list[str]:
    cells = [cell.strip() for cell in line.split("|")]
    if any(_QUOTED.fullmatch(cell) for cell in cells):
        raise ExportError(
            "a field is in double quotes, which do not quote in a '|' file; "
            "remove them, or use CSV or JSON Lines"
        )
    return cells


def _split_quoted(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Return the cells of the row that begins at `start`, and how many lines it takes."""
    mend = 'close it just before the next separator, and write "" for a quote inside it'
    rest = (lines[index] for index in range(start, len(lines)))
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        raise ExportError(f"a quoted field is broken ({error}); {mend}") from error
    own = lines[start : start + reader.line_num]
    # A quote left open can be closed by a stray one further down, and swallow the rows between.
    another_row = rf"[\w.-]+{delimiter} *{_PICTURE}?{delimiter}"
    if any(re.match(another_row, line, re.IGNORECASE) for line in own[1:]):
        raise ExportError(f"a quoted field runs into the next row; {mend}")
    if delimiter in PROSE_DELIMITERS:
        # In `a,cat.png,Well, what is it?` only the sentence's own comma has a space after it.
        outside_quotes = re.sub(r'"[^"]*"', '""', "".join(own))
        spaced = [
            cell.startswith(" ") for cell in outside_quotes.split(delimiter)[1:] if cell.strip()
        ]
        if any(spaced[1:]) and not spaced[0]:
            raise ExportError(
                f"a {delimiter!r} with a space after it may be part of a sentence; "
                "put that sentence in double quotes, or remove the space"
            )
    return [cell.strip() for cell in cells], len(own)
