"""Assemble a `RatingDataset` from parsed rows, in an order that is independent of the file's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

from napari_lungai.core.tables.identifiers import normalize_category
from napari_lungai.core.tables.ratings import (
    CaseReading,
    RatedMark,
    RatingDataset,
    TruthLesion,
    check_study_size,
)

LesionsByCase = dict[str, list[TruthLesion]]
"""A normal case has an empty list."""
ReadingKey = tuple[str, str, str]
"""(arm, reader, case)"""

_BASELINE_ARM_PREFIXES = ("unaided", "without", "control")
_SORT_KEY_DIGITS = 20
_INFERRED_READINGS_NOTE = (
    "The file lists marks, not readings: a reader with any mark in an arm is taken to have "
    "read every case there, and one with none to have read none."
)


def get_reading_key(row: CaseReading | RatedMark) -> ReadingKey:
    """Return the (arm, reader, case) that `row` belongs to."""
    return row.arm, row.reader, row.case


def build_rating_dataset(
    lesions_by_case: LesionsByCase,
    readings: Sequence[CaseReading],
    marks: Sequence[RatedMark] | None = None,
    arms: Iterable[str] = (),
    readers: Iterable[str] = (),
) -> RatingDataset:
    """Build a dataset with the arms and readers of `readings`, plus `arms` and `readers`."""
    all_arms = _sort_naturally({*arms, *(reading.arm for reading in readings)})
    cases = _sort_naturally(lesions_by_case)
    return RatingDataset(
        arms=sorted(all_arms, key=lambda arm: not _is_baseline_arm(arm)),
        readers=_sort_naturally({*readers, *(reading.reader for reading in readings)}),
        cases=cases,
        lesions=[lesion for case in cases for lesion in lesions_by_case[case]],
        readings=readings,
        marks=marks,
    )


def build_dataset_from_marks(
    lesions_by_case: LesionsByCase,
    marks: Sequence[RatedMark],
    arms: Iterable[str] = (),
    readers: Iterable[str] = (),
    unmarked_pairs: Iterable[tuple[str, str]] = (),
) -> RatingDataset:
    """Build a dataset for a format that does not distinguish unmarked cases from unread ones.

    `unmarked_pairs` are (arm, reader) pairs known to have been read, even if they have no mark.
    """
    read_pairs = sorted({(mark.arm, mark.reader) for mark in marks}.union(unmarked_pairs))
    arm_count = len({arm for arm, _ in read_pairs})
    reader_count = len({reader for _, reader in read_pairs})
    check_study_size(arm_count, reader_count, len(lesions_by_case))
    readings = [CaseReading(*pair, case) for pair, case in product(read_pairs, lesions_by_case)]
    dataset = build_rating_dataset(lesions_by_case, readings, marks, arms, readers)
    return replace(dataset, notes=[_INFERRED_READINGS_NOTE])


def _is_baseline_arm(arm: str) -> bool:
    return normalize_category(arm).startswith(_BASELINE_ARM_PREFIXES)


def _sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort case-insensitively, with 2 before 10."""

    def pad_numbers(name: str) -> str:
        return re.sub(r"\d+", lambda match: match[0].zfill(_SORT_KEY_DIGITS), name.casefold())

    return sorted(names, key=lambda name: (pad_numbers(name), name))
