"""Answer each case with the float model and with the bundle. A failure costs only its own row."""

import functools
import io
from collections.abc import Callable
from pathlib import Path

from qnn_export.bundle.folder import MANIFEST
from qnn_export.errors import ExportError
from qnn_export.evaluation.matching import matches
from qnn_export.evaluation.outputs import Output
from qnn_export.evaluation.reference import FloatModel, Reference
from qnn_export.evaluation.results import CaseResult, CasesResult, Reply
from qnn_export.inputs.cases import BadRow, Case, read_cases
from qnn_export.inputs.pictures import open_picture
from qnn_export.progress import progress_bar
from qnn_export.runtime.answer import Ending, Transcript, ending_of
from qnn_export.runtime.model import Model
from qnn_export.runtime.prompts import Turn

_THUMBNAIL = 320, 320
_Job = tuple[Case, CaseResult]


def evaluate_cases(
    model: Model, path: Path, out: Output, limit: int, source: str | None = None
) -> CasesResult:
    """Writes `out` too: after an interruption, with the cases that were finished."""
    rows = read_cases(path)
    out.check(model.bundle)
    records = [_record(row) for row in rows]
    result = CasesResult(
        manifest_sha256=model.bundle.checksums[MANIFEST],
        target=model.target,
        max_new_tokens=limit,
        cases=records,
    )
    jobs = [(row, kept) for row, kept in zip(rows, records, strict=True) if isinstance(row, Case)]
    _each("Reading", jobs, functools.partial(_check, model))
    if all(record.error for record in records):
        raise ExportError(f"No case in {path} can run. The first: {records[0].error}")
    with Reference(model.bundle, source).loaded() as exact:
        _each("Float model", jobs, functools.partial(_ask_float, model, exact, limit))
    try:
        _each(model.target.capitalize(), jobs, functools.partial(_ask_bundle, model, limit))
    finally:
        for record in records:
            if not (record.error or record.quantized_answer):
                record.error = "The run stopped before this case."
        if result.summary.answered:  # otherwise earlier results are worth more
            out.write(result.model_dump_json(indent=1).encode())
    return result


def _record(row: Case | BadRow) -> CaseResult:
    return CaseResult(error=str(row)) if isinstance(row, BadRow) else CaseResult(**vars(row))


def _each(label: str, jobs: list[_Job], work: Callable[[Case, CaseResult], None]) -> None:
    with progress_bar(label, len(jobs)) as bar:
        for case, record in jobs:
            try:
                if not record.error:
                    work(case, record)
            except ExportError as error:
                record.error = " ".join(str(error).split())
            bar.update()


def _turn(model: Model, case: Case) -> Turn:
    """Pictures are opened again in each pass, as a long file's would not fit in memory."""
    return model.turn(case.prompt, [case.image] if case.image else [], quiet=True)


def _check(model: Model, case: Case, record: CaseResult) -> None:
    pictures = [open_picture(case.image)] if case.image else []
    for picture in pictures:
        small, jpeg = picture.copy(), io.BytesIO()
        small.thumbnail(_THUMBNAIL)
        small.save(jpeg, "JPEG", quality=80, comment=b"")
        record.keep_thumbnail(jpeg.getvalue())
    model.request([model.turn(case.prompt, pictures, quiet=True)])


def _ask_float(model: Model, exact: FloatModel, limit: int, case: Case, record: CaseResult) -> None:
    manifest, inputs = model.manifest, model.prompter.chat([_turn(model, case)])
    asked = inputs["input_ids"].shape[1]
    room = min(limit, manifest.context - asked + 1)
    tokens = exact.generate(inputs, room, manifest.stop_tokens, manifest.vocabulary)
    ending = ending_of(asked, len(tokens), limit, manifest.context)
    text = "".join(map(Transcript(model.prompter.tokenizer).add, tokens))
    record.float_answer = _reply(case, text, ending)


def _ask_bundle(model: Model, limit: int, case: Case, record: CaseResult) -> None:
    answer = model.answer(model.request([_turn(model, case)]), limit)
    text = "".join(answer)
    assert answer.ending
    record.quantized_answer = _reply(case, text, answer.ending)


def _reply(case: Case, text: str, ending: Ending) -> Reply:
    correct = None if case.expected is None else matches(text, case.expected)
    return Reply(text=text, ending=ending, correct=correct)
