import pytest

from qnn_export.errors import ExportError
from qnn_export.inputs.text import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_utf8_with_any_line_ends(tmp_path, encoding, end):
    (tmp_path / "a").write_bytes(f"café{end}猫".encode(encoding))
    assert read_text(tmp_path / "a") == "café\n猫"


@pytest.mark.parametrize("data", ["é".encode("cp1252"), "a".encode("utf-16"), b"a\0b\0"])
def test_other_encodings_are_refused(tmp_path, data):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(ExportError, match="not UTF-8"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("name", ["missing", "."])
def test_unreadable(tmp_path, name):
    with pytest.raises(ExportError, match="cannot read"):
        read_text(tmp_path / name)
