import pytest

from qnn_export.errors import ExportError
from qnn_export.inputs.calibration import Sample, read_calibration


def read(folder, text, name="a.jsonl"):
    (folder / name).write_text(text, encoding="utf-8")
    return read_calibration(folder / name)


def test_built_in_set_is_mixed_and_holds_out_the_cat():
    samples = read_calibration(None)
    assert len(set(samples)) == len(samples)
    assert sum(len(f"{sample.text} {sample.answer}".split()) for sample in samples) > 8500
    assert "sample:cat" not in {image for sample in samples for image in sample.images}
    assert len({(sample.answer is None, bool(sample.images)) for sample in samples[:3]}) == 3


def test_plain_text_is_one_sample(tmp_path):
    text = "# Title\n\n{braces} and prose\n"
    assert read(tmp_path, text, "a.txt") == [Sample(text)]


@pytest.mark.parametrize("name", ["a.jsonl", "A.JSON", "a.txt"])
def test_rows(tmp_path, name):
    (tmp_path / "a.png").touch()
    rows = (
        '# note\n{"text": "one\u2028line", "image": null}\n\n{"Prompt": "Hi"}\n'
        '{"prompt": "Which?", "answer": "Both", "image": ["a.png", "sample:moon"]}'
    )
    assert read(tmp_path, rows, name) == [
        Sample("one\u2028line"),
        Sample("Hi", ""),
        Sample("Which?", "Both", (str(tmp_path / "a.png"), "sample:moon")),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"text": "a"', "not JSON"),
        ('[{"text": "a"}]', "JSON array"),
        ('"a"', "not a JSON object"),
        ('{"text": "a", "Text": "b"}', "twice"),
        ('{"text": "\\ud83d"}', "half of a character"),
        ('{"text": " "}', "empty"),
        ('{"text": "a", "image": "sample:moon"}', "unexpected key 'image'"),
        ('{"prompt": "a", "response": "b"}', "unexpected key 'response'"),
        ('{"prompt": "a", "answer": 4}', "not a string"),
        ('{"prompt": "a", "image": [1]}', "not a file name"),
        ('{"prompt": "a", "image": "gone.png"}', "does not exist"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(ExportError, match=f"line 2: .*{message}"):
        read(tmp_path, '{"text": "good"}\n' + row)


@pytest.mark.parametrize(
    ("name", "message"), [("a.txt", "is empty"), ("a.jsonl", "is empty"), ("a.csv", "is a table")]
)
def test_unusable_files(tmp_path, name, message):
    with pytest.raises(ExportError, match=message):
        read(tmp_path, " \n", name)
