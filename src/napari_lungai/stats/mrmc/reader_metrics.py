"""The metrics of each reader in each arm, on the cases that the reader finished there."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.stats.figures_of_merit import compute_auc, compute_wafroc, compute_wafroc1
from napari_lungai.stats.mrmc.obuchowski_rockette import JackknifeValues
from napari_lungai.stats.mrmc.rating_arrays import RatingArrays, is_positive_rating

MIN_CASES_PER_CLASS = 2
"""The jackknife needs one case to leave out and one to keep."""


@dataclass(frozen=True, eq=False)
class ReaderMetric:
    """One metric for every arm and reader. `key` is its JSON key and `name` its title."""

    key: str
    name: str
    jackknife: JackknifeValues
    sample_counts: FloatArray
    """By arm and reader: the number of `unit` that the metric is computed from."""
    unit: str
    upper_bound: float = 1.0


def iter_area_metrics(arrays: RatingArrays, has_localization: bool) -> Iterator[ReaderMetric]:
    """Yield the figures of merit, the primary one first."""
    if has_localization:
        yield _compute_wafroc_metric(arrays)
    yield _compute_auc_metric(arrays)


def iter_operating_point_metrics(
    arrays: RatingArrays, has_localization: bool, threshold: float | None
) -> Iterator[ReaderMetric]:
    """Yield sensitivity, and false positives per scan or specificity, at `threshold`."""
    if has_localization:
        yield compute_lesion_sensitivity(arrays, threshold, "sensitivity", "Lesion sensitivity")
        reading_indices, ratings = arrays.false_positive_marks
        fp_counts = arrays.sum_by_reading(reading_indices, is_positive_rating(ratings, threshold))
        yield _compute_ratio_metric(
            "fp_per_scan", "False positives a scan", fp_counts, arrays.is_read, "cases", np.inf
        )
    elif threshold is not None:
        is_positive = is_positive_rating(arrays.case_ratings, threshold)
        diseased = arrays.is_read & arrays.is_diseased
        normal = arrays.is_read & ~arrays.is_diseased
        yield _compute_ratio_metric(
            "sensitivity", "Sensitivity", is_positive & diseased, diseased, "diseased cases"
        )
        yield _compute_ratio_metric(
            "specificity", "Specificity", ~is_positive & normal, normal, "normal cases"
        )


def compute_lesion_sensitivity(
    arrays: RatingArrays,
    threshold: float | None,
    key: str,
    name: str,
    lesion_mask: BoolArray | bool = True,
) -> ReaderMetric:
    """Compute the detected fraction of the lesions that `lesion_mask` selects."""
    is_read = ~np.isnan(arrays.lesion_ratings) & lesion_mask
    is_detected = is_positive_rating(arrays.lesion_ratings, threshold) & is_read
    return _compute_ratio_metric(
        key, name, arrays.sum_by_case(is_detected), arrays.sum_by_case(is_read), "lesions"
    )


def compute_reading_time(arrays: RatingArrays) -> ReaderMetric:
    """Compute the mean seconds per timed reading."""
    is_timed = ~np.isnan(arrays.seconds) & arrays.is_read
    seconds = np.where(is_timed, arrays.seconds, 0)
    return _compute_ratio_metric(
        "seconds", "Mean seconds a scan", seconds, is_timed, "cases", np.inf
    )


def iter_cad_acceptance_metrics(arrays: RatingArrays) -> Iterator[ReaderMetric]:
    """Yield the fraction of the model's true and false marks that were accepted or corrected."""
    for kind, on_lesion in (("true", True), ("false", False)):
        rows = [row for row in arrays.dataset.cad_mark_verdicts if row.is_on_lesion == on_lesion]
        is_accepted = np.array([row.outcome in ("accepted", "corrected") for row in rows], bool)
        reading_indices = arrays.get_reading_indices(rows)
        counts = (
            arrays.sum_by_reading(reading_indices, is_accepted),
            arrays.sum_by_reading(reading_indices, np.ones(len(rows))),
        )
        yield _compute_ratio_metric(
            f"{kind}_marks_kept", f"Model's {kind} marks kept", *counts, "marks"
        )


def has_enough_normal_cases(arrays: RatingArrays) -> bool:
    """Return whether wAFROC can be computed; otherwise wAFROC1 is used."""
    return bool((~arrays.is_diseased).sum() >= MIN_CASES_PER_CLASS)


def _compute_auc_metric(arrays: RatingArrays) -> ReaderMetric:
    is_rated = ~np.isnan(arrays.case_ratings)
    jackknife = _create_nan_jackknife(arrays)
    for cell in np.ndindex(arrays.shape[:2]):
        normal_cases = np.flatnonzero(is_rated[cell] & ~arrays.is_diseased)
        diseased_cases = np.flatnonzero(is_rated[cell] & arrays.is_diseased)
        if not (len(normal_cases) and len(diseased_cases)):
            continue
        ratings = arrays.case_ratings[cell]
        auc = compute_auc(ratings[normal_cases], ratings[diseased_cases])
        jackknife.values[cell] = auc.value
        jackknife.leave_one_out[cell] = auc.value  # Leaving out an unrated case changes nothing.
        rated_cases = np.concatenate([normal_cases, diseased_cases])
        with np.errstate(invalid="ignore"):
            jackknife.leave_one_out[cell][rated_cases] = auc.compute_jackknife_values()
    return ReaderMetric("auc", "ROC AUC", jackknife, is_rated.sum(-1), "cases")


def _compute_wafroc_metric(arrays: RatingArrays) -> ReaderMetric:
    jackknife = _create_nan_jackknife(arrays)
    has_normal_cases = has_enough_normal_cases(arrays)
    for cell in np.ndindex(arrays.shape[:2]):
        is_read = arrays.is_read[cell]
        is_lesion_read = is_read[arrays.lesion_case_indices]
        normal_cases = np.flatnonzero(is_read & ~arrays.is_diseased)
        if not is_lesion_read.any() or (has_normal_cases and not len(normal_cases)):
            continue
        fp_ratings = arrays.max_fp_ratings[cell]
        lesion_ratings = arrays.lesion_ratings[cell][is_lesion_read]
        with np.errstate(invalid="ignore", divide="ignore"):
            if has_normal_cases:
                diseased_cases, lesion_cases = np.unique(
                    arrays.lesion_case_indices[is_lesion_read], return_inverse=True
                )
                area = compute_wafroc(
                    fp_ratings[normal_cases],
                    lesion_ratings,
                    lesion_cases,
                    arrays.lesion_weights[is_lesion_read],
                )
                cases = np.r_[normal_cases, diseased_cases]
                value = area.value
                leave_one_out = area.compute_jackknife_values()
            else:
                cases = np.flatnonzero(is_read)
                lesion_cases = np.searchsorted(cases, arrays.lesion_case_indices[is_lesion_read])
                value, leave_one_out = compute_wafroc1(
                    fp_ratings[cases],
                    lesion_ratings,
                    lesion_cases,
                    arrays.lesion_weights[is_lesion_read],
                )
        jackknife.values[cell] = value
        jackknife.leave_one_out[cell] = value  # Leaving out an unread case changes nothing.
        jackknife.leave_one_out[cell][cases] = np.where(
            np.isfinite(leave_one_out), leave_one_out, np.nan
        )
    name = "wAFROC" if has_normal_cases else "wAFROC1"
    return ReaderMetric("wafroc", name, jackknife, arrays.is_read.sum(-1), "cases")


def _create_nan_jackknife(arrays: RatingArrays) -> JackknifeValues:
    return JackknifeValues(np.full(arrays.shape[:2], np.nan), np.full(arrays.shape, np.nan))


def _compute_ratio_metric(
    key: str,
    name: str,
    numerators: FloatArray | BoolArray,
    denominators: FloatArray | BoolArray,
    unit: str,
    upper_bound: float = 1,
) -> ReaderMetric:
    """Compute the ratio of two sums over the last axis, which is the cases."""
    numerator = numerators.sum(-1, dtype=float)
    denominator = denominators.sum(-1, dtype=float)
    with np.errstate(invalid="ignore"):
        jackknife = JackknifeValues(
            numerator / denominator,
            (numerator[..., None] - numerators) / (denominator[..., None] - denominators),
        )
    return ReaderMetric(key, name, jackknife, denominator, unit, upper_bound)
