"""What calibration and cases files share: comments, numbered lines and JSON rows."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from qnn_export.errors import ExportError


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither blank nor a `#` comment, with its number."""
    # Not splitlines(), which also breaks at characters that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not is_comment(line):
            yield number, line


def is_json_lines(path: Path, text: str) -> bool:
    """Go by the suffix or the first line: JSON in a .txt file must not pass for prose."""
    _, first = next(numbered_lines(text), (0, ""))
    opens_with_json = re.match(r'\s*(\[\s*)?\{\s*"', first) is not None
    return opens_with_json or path.suffix.lower() in (".jsonl", ".ndjson", ".json")


def json_row(line: str) -> dict[str, Any]:
    """Parse one line of JSON Lines; keys come back in lower case, and null values are dropped."""
    mend = "write one JSON object on each line"
    if line.lstrip().startswith("["):
        raise ExportError(f"this is a JSON array; {mend}, with no brackets around them")
    try:
        row = json.loads(line, object_pairs_hook=_unique_keys)
        json.dumps(row, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ExportError(f"not JSON ({error.msg}: column {error.colno}); {mend}") from error
    except UnicodeEncodeError as error:  # Tokenizers crash on a lone surrogate.
        raise ExportError("a \\u escape is half of a character; complete or remove it") from error
    except (ValueError, RecursionError) as error:
        raise ExportError(f"a value is too long or too deeply nested; {mend}") from error
    if not isinstance(row, dict):
        raise ExportError(f"not a JSON object; {mend}")
    return {key: value for key, value in row.items() if value is not None}


def _unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in row:
            raise ExportError(f"the key {name!r} appears twice; keep one")
        row[name] = value
    return row
