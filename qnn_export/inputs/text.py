"""Read a user's text file."""

import json
from pathlib import Path
from typing import Any

from qnn_export.errors import ExportError


def read_text(path: str | Path) -> str:
    """Return a UTF-8 file's text, without a byte order mark and with `\\n` for line ends."""
    not_utf8 = f"{path} is not UTF-8 text; save it with the encoding UTF-8"
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ExportError(not_utf8) from error
    except OSError as error:
        raise ExportError(f"cannot read {path}: {error.strerror}; check the path") from error
    # UTF-16 with no byte order mark can be valid UTF-8, with a NUL beside each letter.
    if "\0" in text:
        raise ExportError(not_utf8)
    return text


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except ValueError as error:
        raise ExportError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise ExportError(f"{path} should hold a JSON object.")
    return content
