import csv
import io

import pytest

from qnn_export.errors import ExportError
from qnn_export.inputs.cases import BadRow, Case, read_cases


@pytest.fixture
def read(tmp_path):
    (tmp_path / "cases").mkdir()

    def read(text):
        (tmp_path / "cases/a.txt").write_text(text, encoding="utf-8")
        return read_cases(tmp_path / "cases/a.txt")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "# note\n007|sample:cat|Well, what?|cat\n\nb||Hi",
        "CASE_ID | Image File | Prompt | Expected\n007 | sample:cat | Well, what? | cat\nb||Hi|",
        "007\tsample:cat\tWell, what?\tcat\nb\t\tHi",
        '007,sample:cat,"Well, what?",cat\nb,,Hi,\n,,,',
        '007, sample:cat, "Well, what?", cat\nb, , Hi,',
        "Question;Answer;ID;Notes;Image;\nWell, what?;cat;007;x;sample:cat;\nHi;;b;;;",
        '{"ID": "007", "image": "sample:cat", "prompt": "Well, what?", "expected": "cat"}\n'
        '{"case_id": "b", "image_file": null, "prompt": "Hi"}',
    ],
)
def test_forms(read, text):
    assert read(text) == [Case("007", "sample:cat", "Well, what?", "cat"), Case("b", None, "Hi")]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_spreadsheet_quoting(read, delimiter):
    prompt = 'Say "a|b", then; stop.\n\n# not a comment\n猫'
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([["a", "", prompt, "0"], ["b", "", "Hi", ""]])
    assert read(table.getvalue()) == [Case("a", None, prompt, "0"), Case("b", None, "Hi")]


def test_quotes_between_bars_are_text(read):
    assert read('a||"Yes" or "no"?') == [Case("a", None, '"Yes" or "no"?')]


@pytest.mark.parametrize(
    ("delimiter", "row", "message"),
    [
        ("|", "A||Hi", "already on line 1"),
        ("|", "../b||Hi", "cannot name a file"),
        ("|", "..||Hi", "cannot name a file"),
        ("|", "b\\c||Hi", "cannot name a file"),
        ("|", "b" * 201 + "||Hi", "shorten"),
        ("|", "||Hi", "id is missing"),
        ("|", "b||", "prompt is missing"),
        ("|", "b|Hi", "found 2"),
        ("|", "b||x|y|z", "found 5"),
        ("|", 'b||"x|y"', "double quotes"),
        ("|", "b|gone.png|Hi", "does not exist"),
        ("|", "b|sample:dog|Hi", "no sample"),
        (",", "b,,Well, what?", "part of a sentence"),
        (",", "b,,Is it 1,000 kg?", "found 4"),
        (",", 'b,,"Open', "broken"),
        ("\t", 'b\t\t"Yes" or no?', "broken"),
    ],
)
def test_a_bad_row_costs_only_itself(read, delimiter, row, message):
    first, bad, last = read(f"a{delimiter * 2}Hi\n{row}\nz{delimiter * 2}Bye")
    assert (first, last) == (Case("a", None, "Hi"), Case("z", None, "Bye"))
    assert bad.line == 2
    assert message in bad.message


def test_an_open_quote_does_not_swallow_rows(read):
    bad, good = read('a,,"Open\nb,sample:cat,Is it 5"')
    assert "next row" in bad.message
    assert good == Case("b", "sample:cat", 'Is it 5"')


@pytest.mark.parametrize(
    "text",
    [
        "My cases, March\nid|prompt\na|Hi",
        "prompt,id\n# of cats?,b\nHi,a",
        "id|prompt|image\nb|Forgot the picture\na|Hi|",
        '{"id": "b", "prompt": "Hi", "img": "x"}\n{"id": "a", "prompt": "Hi"}',
        '{"id": "b", "prompt": "Hi", "expected": 1.50}\n{"id": "a", "prompt": "Hi"}',
        '{"id": "b",\n{"id": "a", "prompt": "Hi"}',
    ],
)
def test_doubtful_rows_are_reported(read, text):
    bad, good = read(text)
    assert isinstance(bad, BadRow)
    assert good == Case("a", None, "Hi")


def test_pictures_stay_in_the_folder(read, tmp_path):
    inside, outside = tmp_path / "cases/sub/in.png", tmp_path / "out.png"
    inside.parent.mkdir()
    inside.touch()
    outside.touch()
    (tmp_path / "cases/link.png").symlink_to(outside)
    (tmp_path / "cases/up").symlink_to(tmp_path)
    for name in ("sub/in.png", "sub\\in.png", inside):
        assert read(f"a|{name}|Hi") == [Case("a", str(inside.resolve()), "Hi")]
    for name in ("../out.png", "..\\out.png", outside, "link.png", "up/out.png"):
        assert "is outside" in read(f"a|{name}|Hi")[0].message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "no cases"),
        ("id,prompt", "no cases"),
        ("id,imge,prompt", "unknown field 'imge'"),
        ("id,image", "needs both"),
        ("id,prompt,question", "second time"),
        ("id,prompt\na,Hi\nprompt,id\nHi,b", "second header"),
    ],
)
def test_unusable_files(read, text, message):
    with pytest.raises(ExportError, match=message):
        read(text)
