"""Agreement between the readers of each arm: on lesions, ratings, answers and outlines."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.core.tables.ratings import MeasurementScale, QuestionAnswer, ReaderOverlap
from napari_lungai.stats.agreement import compute_icc, compute_kappa
from napari_lungai.stats.bootstrap import estimate_ratio
from napari_lungai.stats.mrmc.rating_arrays import (
    IndexArray,
    RatingArrays,
    find_indices,
    is_positive_rating,
)

MAX_ORDINAL_LEVELS = 20
"""A scale with more values in use is treated as continuous."""


def iter_agreement_rows(
    arrays: RatingArrays, threshold: float | None, model_hits: BoolArray | None
) -> Iterator[dict[str, Any]]:
    """Yield each arm's kappa and ICC rows. `model_hits` says which lesions the model marked."""
    dataset = arrays.dataset
    answers: dict[tuple[str, str], list[QuestionAnswer]] = defaultdict(list)
    for answer in dataset.answers:
        answers[answer.arm, answer.question].append(answer)
    for arm_index, arm in enumerate(dataset.arms):
        if dataset.marks is not None:
            ratings = arrays.lesion_ratings[arm_index].T
            is_detected = np.where(
                np.isnan(ratings), np.nan, is_positive_rating(ratings, threshold)
            )
            yield from _iter_statistic_rows(
                arm, "Lesion found", "nominal", is_detected, arrays.lesion_case_indices
            )
            if model_hits is not None:
                subject = "Lesion found, the model included"
                table = np.c_[is_detected, model_hits]
                yield from _iter_statistic_rows(
                    arm, subject, "nominal", table, arrays.lesion_case_indices
                )
        case_indices = np.arange(len(dataset.cases))
        yield from _iter_statistic_rows(
            arm, "Case rating", "ordinal", arrays.explicit_case_ratings[arm_index].T, case_indices
        )
        for question, scale in dataset.question_scales.items():
            yield from _iter_statistic_rows(
                arm, question, scale, *_build_answer_matrix(arrays, answers[arm, question], scale)
            )


def iter_dice_rows(arrays: RatingArrays) -> Iterator[dict[str, Any]]:
    """Yield the mean Dice of each kind of comparison in each arm, with each reader's own mean."""
    dataset = arrays.dataset
    groups: dict[tuple[str, str], list[ReaderOverlap]] = defaultdict(list)
    for overlap in dataset.overlaps:
        groups[overlap.compared_with, overlap.arm].append(overlap)
    for (compared_with, arm), rows in sorted(
        groups.items(), key=lambda item: dataset.arms.index(item[0][1])
    ):
        values = np.array([row.dice for row in rows])
        _, case_indices = np.unique(
            find_indices(dataset.cases, (item.case for item in rows)), return_inverse=True
        )
        reader_indices = find_indices(dataset.readers, (row.reader for row in rows))
        sums, counts = (
            np.bincount(case_indices, weights).astype(float) for weights in (values, None)
        )
        mean, interval = estimate_ratio(sums, counts)
        yield {
            "arm": arm,
            "against": compared_with,
            "value": mean,
            "interval": interval if case_indices.any() else None,
            "n": len(rows),
            "readers": {
                dataset.readers[index]: values[reader_indices == index].mean()
                for index in np.unique(reader_indices)
            },
        }


def _build_answer_matrix(
    arrays: RatingArrays, answers: list[QuestionAnswer], scale: MeasurementScale
) -> tuple[FloatArray, IndexArray]:
    """Return the answers, shape (subjects, readers), and each subject's case index."""
    answer_subjects = [(answer.case, answer.lesion) for answer in answers]
    subjects = list(dict.fromkeys(answer_subjects))
    rows = find_indices(subjects, answer_subjects)
    columns = find_indices(arrays.dataset.readers, (answer.reader for answer in answers))
    values = [answer.value for answer in answers]
    table = np.full((len(subjects), len(arrays.dataset.readers)), np.nan)
    if scale == "nominal":
        table[rows, columns] = find_indices(list(dict.fromkeys(values)), values)
    else:
        table[rows, columns] = values
    return table, find_indices(arrays.dataset.cases, (case for case, _ in subjects))


def _iter_statistic_rows(
    arm: str, subject: str, scale: MeasurementScale, table: FloatArray, case_indices: IndexArray
) -> Iterator[dict[str, Any]]:
    """Yield the statistics that suit `scale`, on the subjects that two readers rated."""
    has_two_ratings = np.isfinite(table).sum(1) > 1
    if not has_two_ratings.any():
        return
    table, case_indices = table[has_two_ratings], case_indices[has_two_ratings]
    table = table[:, np.isfinite(table).any(0)]

    def build_row(
        statistic: str, estimate: tuple[float, list[float]], subject_count: int
    ) -> dict[str, Any]:
        counts = {"n": subject_count, "of": len(table), "readers": table.shape[1]}
        value = {"value": estimate[0], "interval": estimate[1] if np.ptp(case_indices) else None}
        return {"arm": arm, "subject": subject, "statistic": statistic, **value, **counts}

    if scale == "nominal":
        yield build_row("kappa", compute_kappa(table, None, case_indices), len(table))
        return
    if scale == "ordinal" and len(np.unique(table[np.isfinite(table)])) <= MAX_ORDINAL_LEVELS:
        yield build_row(
            "weighted kappa", compute_kappa(table, "quadratic", case_indices), len(table)
        )
    yield build_row("ICC", compute_icc(table), int(np.isfinite(table).all(1).sum()))
