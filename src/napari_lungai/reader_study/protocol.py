"""The schema of `protocol.toml`. Field names are the keys that docs/studies.md describes."""

import math
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from napari_lungai.core.errors import InvalidArgumentError
from napari_lungai.core.findings import DEFAULT_FP_PER_SCAN, MAX_FP_PER_SCAN
from napari_lungai.core.tables.ratings import MAX_ARMS, MAX_READERS, MeasurementScale
from napari_lungai.io.tables.number_format import matches_thousands_pattern
from napari_lungai.io.tables.table import normalize_category, parse_numbers
from napari_lungai.io.toml_settings import read_settings
from napari_lungai.review.review import MAX_COMMENT_LENGTH

AnswerValue = float | str


def _normalize_keyword(value: Any) -> Any:
    """Accept "Aided after" and "aided_after" for "aided-after"."""
    return "-".join(value.lower().replace("_", " ").split()) if isinstance(value, str) else value


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


ProtocolName = Annotated[
    str,
    StringConstraints(min_length=1, max_length=80),
    BeforeValidator(lambda name: " ".join(name.split()) if isinstance(name, str) else name),
]
PathPatterns = Annotated[tuple[str, ...], BeforeValidator(_wrap_in_list)]
_KEYWORD_VALIDATOR = BeforeValidator(_normalize_keyword)


class ArmKind(StrEnum):
    """Whether and when readers see the model's marks."""

    UNAIDED = "unaided"
    AIDED = "aided"
    AIDED_AFTER = "aided-after"
    """The model's marks come after a locked first read."""


class _ProtocolSection(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )


class StudyArm(_ProtocolSection):
    """One reading condition."""

    name: ProtocolName
    kind: Annotated[ArmKind, _KEYWORD_VALIDATOR]

    @property
    def read_names(self) -> tuple[str, ...]:
        """A name for each locked read. The statistics treat each as an arm."""
        if self.kind is ArmKind.AIDED_AFTER:
            return f"{self.name}, first read", self.name
        return (self.name,)


class StudyQuestion(_ProtocolSection):
    """A question whose answer is one of `choices`, a number within `range`, or free text."""

    name: ProtocolName
    per: Annotated[Literal["finding", "scan"], _KEYWORD_VALIDATOR]
    text: str = ""
    choices: tuple[ProtocolName, ...] = ()
    ordered: bool = False
    range: tuple[float, float] | None = None
    optional: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.choices and self.range:
            raise ValueError("a question has choices or a range, not both")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("a range runs from its lower end to its higher")
        _check_names_distinct("choice", self.choices)
        return self

    @property
    def prompt(self) -> str:
        return self.text or self.name

    @property
    def scale(self) -> MeasurementScale | None:
        """The scale for agreement statistics; None for free text."""
        if self.range or (self.choices and self.ordered):
            return "ordinal"
        return "nominal" if self.choices else None

    def validate_answer(self, answer: AnswerValue) -> AnswerValue:
        """Return `answer` as a number or stripped text; raise `Refusal` if it is not allowed."""
        text = str(answer).strip()
        if self.range:
            return self._parse_number(text, *self.range)
        if self.choices and text not in self.choices:
            raise InvalidArgumentError(f"'{self.prompt}' takes one of: {', '.join(self.choices)}.")
        if len(text) > MAX_COMMENT_LENGTH:
            raise InvalidArgumentError(
                f"The answer has {len(text):,} characters, above the limit of "
                f"{MAX_COMMENT_LENGTH:,}; shorten it."
            )
        return text

    def to_scale_value(self, answer: AnswerValue) -> AnswerValue:
        """Return the rank from 1 of an ordered choice, and any other answer unchanged."""
        return self.choices.index(str(answer)) + 1 if self.choices and self.ordered else answer

    def _parse_number(self, text: str, minimum: float, maximum: float) -> float:
        number = float(parse_numbers([text])[0])
        may_be_thousands = "," in text and matches_thousands_pattern(text)
        if may_be_thousands and minimum <= number * 1000 <= maximum:
            raise InvalidArgumentError(
                f"'{text}' is ambiguous; type {text.replace(',', '')} or {text.replace(',', '.')}."
            )
        if math.isnan(number) or not minimum <= number <= maximum:
            raise InvalidArgumentError(
                f"'{self.prompt}' takes a number from {minimum:g} to {maximum:g}."
            )
        return number


class ReferenceRule(_ProtocolSection):
    """The `[truth]` table: paths of external tables, or the thresholds of the readers' vote."""

    reference: str | None = None
    excluded: str | None = None
    votes: int | None = Field(None, ge=1)
    exclude_votes: int = Field(2, ge=1)
    smallest_mm: float = Field(3.0, ge=0)
    masks: Annotated[Literal["majority", "staple"], _KEYWORD_VALIDATOR] = "majority"

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.excluded and not self.reference:
            raise ValueError("a table of excluded findings goes with a reference")
        if self.reference and self.votes:
            raise ValueError("the truth is a reference or a vote, not both")
        return self


class StudyProtocol(_ProtocolSection):
    """The design of a reader study."""

    title: str = "Reader study"
    instructions: str = ""
    scans: PathPatterns
    practice: PathPatterns = ()
    readers: Annotated[tuple[ProtocolName, ...], BeforeValidator(_wrap_in_list)] = Field(
        min_length=1, max_length=MAX_READERS
    )
    seed: int = 1
    crossover: Annotated[Literal["readers", "cases", "none"], _KEYWORD_VALIDATOR] = "readers"
    washout_days: float = Field(28, ge=0, le=3650)
    idle_seconds: float = Field(60, gt=0)
    confidence: bool = True
    scan_rating: ProtocolName | None = None
    model: bool = True
    fp_per_scan: float = Field(DEFAULT_FP_PER_SCAN, ge=0, le=MAX_FP_PER_SCAN)
    arms: tuple[StudyArm, ...] = Field(min_length=1, max_length=MAX_ARMS // 2)
    questions: tuple[StudyQuestion, ...] = Field((), max_length=100)
    truth: ReferenceRule = ReferenceRule()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        _check_names_distinct("reader", self.readers)
        _check_names_distinct("arm", self.read_names)
        _check_names_distinct("question", (question.name for question in self.questions))
        if not self.model and any(arm.kind is not ArmKind.UNAIDED for arm in self.arms):
            raise ValueError("an aided arm needs the model")
        if (self.truth.votes or 0) > len(self.readers):
            raise ValueError("the truth needs more votes than there are readers")
        if self.scan_rating and not self.rating_question_name:
            raise ValueError("scan_rating names a question per scan with a range or an order")
        return self

    @property
    def read_names(self) -> list[str]:
        """The read names of all arms, in order."""
        return [name for arm in self.arms for name in arm.read_names]

    @property
    def rating_question_name(self) -> str:
        """The name of the ordinal scan question that `scan_rating` refers to, or ""."""
        names = {
            normalize_category(question.name): question.name
            for question in self.get_questions("scan")
            if question.scale == "ordinal"
        }
        return names.get(normalize_category(self.scan_rating or ""), "")

    def get_questions(self, scope: str) -> list[StudyQuestion]:
        """Return the questions that are asked per "finding" or per "scan"."""
        return [question for question in self.questions if question.per == scope]

    def to_toml(self) -> str:
        """Return the protocol as TOML, including default values."""
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))


def read_protocol(path: Path) -> StudyProtocol:
    """Read and validate a protocol file; raise `Refusal` naming the first invalid key."""
    return read_settings(path, StudyProtocol)


def _check_names_distinct(noun: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if normalize_category(name) in seen:
            raise ValueError(f"the {noun} '{name}' comes twice")
        seen.add(normalize_category(name))
