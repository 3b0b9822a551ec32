import json

import pytest
from checkpoints import contents
from command_support import STOP, greedy, inputs_for, photo, press_ctrl_c

import qnn_export
from qnn_export.evaluation.matching import matches


@pytest.fixture
def evaluate(bundle, command, tmp_path):
    """`evaluate(rows)` gives the command's outcome, and the results that it wrote."""
    (folder := tmp_path / "cases").mkdir()
    photo().save(folder / "cat.png")

    def run(rows, *options):
        (file := folder / "cases.txt").write_text(rows)
        out = tmp_path / "results.json"
        done = command("eval", bundle("qwen2_vl"), "--cases", file, "--out", out, *options)
        return done, json.loads(out.read_text()) if out.exists() else None

    return run


def test_the_answers_are_transformers_and_the_bundles(evaluate, bundle, float_model):
    (exact, processor), model = float_model("qwen2_vl"), qnn_export.load(bundle("qwen2_vl"))
    asked = [("What is it?", photo()), ("What is 6 x 7?",)]
    wanted = [greedy(exact, processor, inputs_for(processor, turn), 6) for turn in asked]
    rows = "cat|cat.png|What is it?\nsum||What is 6 x 7?"
    done, results = evaluate(rows, "--max-new-tokens", 6, "--json")
    assert done.status == 0 and all(wanted)
    for case, text, (prompt, *pictures) in zip(results["cases"], wanted, asked, strict=True):
        assert case["float_answer"] == {"text": text, "ending": "limit", "correct": None}
        assert case["quantized_answer"]["text"] == model.generate(prompt, pictures, 6)
        assert bool(case.pop("thumbnail")) == bool(pictures)
    assert json.loads(done.out) == results


def test_expected_answers_are_scored(evaluate, dictate):
    dictate("It is a Cat.", STOP, "420", STOP, "Hello", STOP)
    rows = "a|cat.png|What?|cat\nb||6 x 7?|42\nc||Hello"
    done, results = evaluate(rows, "--max-new-tokens", 12)
    assert [case["quantized_answer"]["correct"] for case in results["cases"]] == [True, False, None]
    assert results["summary"] == {
        **{"answered": 3, "failed": 0, "same_as_float": 0},
        **{"scored": 2, "float_correct": 0, "quantized_correct": 1},
    }
    assert "[right] It is a Cat.\n" in done.out and "[wrong] 420\n" in done.out


def test_bad_rows_cost_only_themselves_and_escape_no_folder(evaluate, tmp_path):
    photo().save(tmp_path / "secret.png")
    (tmp_path / "cases/link.png").symlink_to(tmp_path / "secret.png")
    (tmp_path / "cases/torn.png").write_bytes((tmp_path / "secret.png").read_bytes()[:900])
    bad = {
        "../escape|cat.png|What?": "cannot name a file",
        f"{tmp_path}/escape|cat.png|What?": "cannot name a file",
        "up|../secret.png|What?": "is outside",
        f"root|{tmp_path}/secret.png|What?": "is outside",
        "link|link.png|What?": "is outside",
        "absent|absent.png|What?": "absent.png",
        "torn|torn.png|What?": "torn.png",
        "long||" + "word " * 300: "more than the context",
        "FIRST||What?": "already on line 1",
        "short": "found 1 field",
    }
    before = contents(tmp_path)
    rows = "\n".join(["first|cat.png|What?", *bad, "last||Why?"])
    done, results = evaluate(rows, "--max-new-tokens", 2)
    first, *failed, last = results["cases"]
    assert done.status == 1 and "error: 10 of 12 rows failed" in done.err
    assert first["quantized_answer"] and last["quantized_answer"]
    for case, words in zip(failed, bad.values(), strict=True):
        assert words in case["error"] and not (case["thumbnail"] or case["float_answer"])
    made = set(contents(tmp_path)) - set(before)
    assert set(map(str, made)) == {"cases/cases.txt", "results.json"}


def test_a_fault_on_the_target_costs_one_case(evaluate, dictate):
    def crash():
        raise qnn_export.ExportError("The emulator\ncrashed.")

    dictate(crash, "ok", STOP)
    _, results = evaluate("a||One\nb||Two", "--max-new-tokens", 4)
    assert [case["error"] for case in results["cases"]] == ["The emulator crashed.", None]
    assert results["cases"][1]["quantized_answer"]["text"] == "ok"


def test_ctrl_c_keeps_the_finished_cases(evaluate, dictate):
    dictate("ok", STOP, press_ctrl_c, press_ctrl_c)
    done, results = evaluate("a||One\nb||Two", "--max-new-tokens", 4)
    assert done.status == 130 and results["cases"][0]["quantized_answer"]["text"] == "ok"
    assert "stopped before this case" in results["cases"][1]["error"]
    # A run that finishes nothing leaves those results alone.
    assert evaluate("c||Three", "--max-new-tokens", 4)[1] == results
    done, kept = evaluate("d|absent.png|Four")
    assert done.status == 1 and "No case in" in done.err and kept == results


def test_results_replace_no_other_file(own_bundle, refusal, command, tmp_path):
    (cases := tmp_path / "cases.txt").write_text("a||One")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    folder = own_bundle("llama")
    arguments, before = (
        ("eval", folder, "--cases", cases, "--max-new-tokens", 1),
        contents(tmp_path),
    )
    for out, words in [
        (cases, "did not write it"),
        (tmp_path / "link", "did not write it"),
        (folder / "manifest.json", "did not write it"),
        (folder / "host/new.json", "the bundle's own files"),
        (tmp_path / "absent/new.json", "does not exist"),
    ]:
        assert words in refusal(*arguments, "--out", out)
    assert contents(tmp_path) == before
    assert command(*arguments, "--out", folder / "hosted.json").status == 0
    assert command(*arguments).status == 0 and (folder / "eval-cases.json").is_file()


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("It is a CAT.", "cat", True),
        ("A category.", "cat", False),
        ("New  York, I think", "new york", True),
        ("York is new", "new york", False),
        ("It is 42.", "42", True),
        *((wrong, "42", False) for wrong in ("-42", "42.5", "142", "42,000")),
        ("这是一只猫。", "猫", True),
        ("Straße", "STRASSE", True),
        ("यह काम है", "काम", True),
        ("यह कीमा है", "काम", False),
        ("a + b", "+", True),
        ("", "cat", False),
    ],
)
def test_matching(answer, expected, right):
    assert matches(answer, expected) is right
