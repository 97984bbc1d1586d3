"""The rows of a reader study, from which its statistics and exchange files are computed.

A case is a scan, and an arm is what other programs call a modality or treatment. A higher rating
is more suspicious.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from napari_lungai.core.errors import UnsupportedInputError

MeasurementScale = Literal["nominal", "ordinal", "continuous"]
CadMarkOutcome = Literal["accepted", "corrected", "rejected", "undecided"]

MAX_ARMS = 20
MAX_READERS = 500
MAX_PLANNED_READINGS = 5_000_000


class TruthLesion(NamedTuple):
    """A reference lesion. A case's weights are normalized; a case without lesions is normal."""

    case: str
    name: str
    weight: float = 1.0


class CaseReading(NamedTuple):
    """A finished reading, whether or not anything was marked, with the rating of the whole case."""

    arm: str
    reader: str
    case: str
    rating: float | None = None
    seconds: float | None = None


class RatedMark(NamedTuple):
    """A reader's mark. With `lesion=None` it is a false positive.

    A lesion with several marks takes the highest rating.
    """

    arm: str
    reader: str
    case: str
    lesion: str | None
    rating: float


class RatedCadMark(NamedTuple):
    """A CAD mark. All count for the model's curves; those `is_shown` set its operating point."""

    case: str
    lesion: str | None
    rating: float
    is_shown: bool = True


class CadMarkVerdict(NamedTuple):
    """A reader's decision on one CAD mark."""

    arm: str
    reader: str
    case: str
    is_on_lesion: bool
    outcome: CadMarkOutcome


class QuestionAnswer(NamedTuple):
    """An answer about a lesion, or with `lesion=None` about the case.

    `value` is text only on a nominal scale.
    """

    question: str
    arm: str
    reader: str
    case: str
    lesion: str | None
    value: float | str


class ReaderOverlap(NamedTuple):
    """The Dice coefficient of a reader's mask against `compared_with`, such as "other readers"."""

    compared_with: str
    arm: str
    reader: str
    case: str
    dice: float


@dataclass(frozen=True)
class RatingDataset:
    """The design, reference standard and ratings of a multi-reader, multi-case study."""

    arms: Sequence[str]
    readers: Sequence[str]
    cases: Sequence[str]
    """The planned cases. As with arms and readers, those without a reading are included."""
    lesions: Sequence[TruthLesion]
    readings: Sequence[CaseReading]
    marks: Sequence[RatedMark] | None = None
    """None where readers only rate whole cases."""
    model_marks: Sequence[RatedCadMark] | None = None
    """The model has read every case, and rates a case by its highest mark."""
    cad_mark_verdicts: Sequence[CadMarkVerdict] = ()
    answers: Sequence[QuestionAnswer] = ()
    question_scales: Mapping[str, MeasurementScale] = field(default_factory=dict)
    """The scale of each question in `answers`."""
    overlaps: Sequence[ReaderOverlap] = ()
    notes: Sequence[str] = ()
    """Sentences for the report, such as how the reference standard was established."""

    def __post_init__(self) -> None:
        check_study_size(len(self.arms), len(self.readers), len(self.cases))


def check_study_size(arm_count: int, reader_count: int, case_count: int) -> None:
    """Refuse a study with more arms, readers or planned readings than the limits allow."""
    reading_count = arm_count * reader_count * case_count
    if arm_count > MAX_ARMS or reader_count > MAX_READERS or reading_count > MAX_PLANNED_READINGS:
        raise UnsupportedInputError(
            f"{arm_count:,} arms by {reader_count:,} readers by {case_count:,} cases is "
            f"past the limit of {MAX_ARMS} arms, {MAX_READERS} readers or "
            f"{MAX_PLANNED_READINGS:,} readings; check the column names."
        )
