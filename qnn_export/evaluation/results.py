"""The results of `eval --cases`, as the JSON file and the report have them."""

import base64
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError, computed_field

from qnn_export.errors import ExportError
from qnn_export.inputs.text import read_json

MARK = "qnn-export eval --cases"
# JSON has no place for the bytes of a file name that are not UTF-8.
Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())]


class Reply(BaseModel):
    text: str
    ending: Literal["stop", "limit", "context"]
    correct: bool | None  # None if no answer is expected


class CaseResult(BaseModel, validate_assignment=True):
    id: Text | None = None  # None for a row that could not be read
    image: Text | None = None
    prompt: Text | None = None
    expected: Text | None = None
    float_answer: Reply | None = None
    quantized_answer: Reply | None = None
    error: Text | None = None
    thumbnail: str | None = Field(default=None, pattern=r"^[A-Za-z0-9+/=]*$")  # JPEG, in base 64

    @property
    def same(self) -> bool:
        one, other = self.float_answer, self.quantized_answer
        return bool(one and other and one.text.strip() == other.text.strip())

    def keep_thumbnail(self, jpeg: bytes) -> None:
        self.thumbnail = base64.b64encode(jpeg).decode()


class Summary(BaseModel):
    answered: int
    failed: int
    same_as_float: int
    scored: int
    float_correct: int
    quantized_correct: int


class CasesResult(BaseModel):
    written_by: str = MARK
    manifest_sha256: str
    target: str
    max_new_tokens: int
    cases: list[CaseResult]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> Summary:
        """Only cases that both models answered count, so that the two scores compare."""
        pairs = [
            (case.float_answer, case.quantized_answer)
            for case in self.cases
            if case.float_answer and case.quantized_answer
        ]
        return Summary(
            answered=len(pairs),
            failed=len(self.cases) - len(pairs),
            same_as_float=sum(case.same for case in self.cases),
            scored=sum(exact.correct is not None for exact, _ in pairs),
            float_correct=sum(bool(exact.correct) for exact, _ in pairs),
            quantized_correct=sum(bool(ours.correct) for _, ours in pairs),
        )

    def verdict(self) -> str:
        total = self.summary
        text = (
            f"Target {self.target}: {total.same_as_float} of {total.answered} answers are the same"
            " as the float model's."
        )
        if total.scored:
            text += (
                f" Of {total.scored} expected answers, float gives {total.float_correct} and"
                f" quantized {total.quantized_correct}."
            )
        return text + f" Rows that failed: {total.failed}." * bool(total.failed)

    def as_text(self) -> str:
        blocks = []
        for case in self.cases:
            rows = {"image": case.image, "prompt": case.prompt, "expected": case.expected}
            for name, reply in (("float", case.float_answer), ("quantized", case.quantized_answer)):
                if reply:
                    verdict = {True: "[right] ", False: "[wrong] ", None: ""}[reply.correct]
                    cut = " [cut short]" * (reply.ending != "stop")
                    rows[name] = verdict + reply.text.strip() + cut
            lines = [
                f"  {name:11}" + value.replace("\n", "\n" + " " * 13)
                for name, value in (rows | {"error": case.error}).items()
                if value is not None
            ]
            blocks.append("\n".join([case.id or "(unreadable row)", *lines]))
        return "\n\n".join([*blocks, self.verdict()])


def read_results(path: Path) -> CasesResult:
    try:
        return CasesResult.model_validate(read_json(path))
    except ValidationError as error:
        raise ExportError(f"{path} is not what `{MARK}` writes. Run that again.") from error
