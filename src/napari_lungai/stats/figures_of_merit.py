"""Figures of merit for ratings: the empirical areas under the ROC and the weighted AFROC curve.

A higher rating is more suspicious. Minus infinity stands for "not marked", and two of those tie.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.geometry import FloatArray


@dataclass(frozen=True, eq=False)
class FigureOfMerit:
    """An area under a curve, held as each case's placement value against the other class."""

    normal_placements: FloatArray
    diseased_placements: FloatArray

    @property
    def value(self) -> float:
        return float(self.normal_placements.mean())

    def compute_jackknife_values(self) -> FloatArray:
        """Return the leave-one-out areas, normal cases first. Each class needs two cases."""
        classes = self.normal_placements, self.diseased_placements
        return np.concatenate(
            [(placements.sum() - placements) / (len(placements) - 1) for placements in classes]
        )


def compute_auc(normal_ratings: FloatArray, diseased_ratings: FloatArray) -> FigureOfMerit:
    """Compute the fraction of pairs in which the diseased case is rated higher; a tie counts half.

    >>> compute_auc(np.array([1, 2]), np.array([2, 3])).value
    0.875
    """
    return compute_wafroc(
        normal_ratings,
        diseased_ratings,
        np.arange(len(diseased_ratings)),
        np.ones(len(diseased_ratings)),
    )


def compute_wafroc(
    normal_ratings: FloatArray,
    lesion_ratings: FloatArray,
    lesion_case_indices: NDArray[np.intp],
    lesion_weights: FloatArray,
) -> FigureOfMerit:
    """Compute wAFROC from each normal case's highest false mark and each lesion's rating.

    `lesion_case_indices` numbers each lesion's diseased case from 0, and a case's `lesion_weights`
    sum to 1.
    """
    lesion_placements = _compute_fraction_below(
        lesion_ratings, normal_ratings, np.ones(len(normal_ratings))
    )
    diseased_placements = np.bincount(
        lesion_case_indices, lesion_weights * lesion_placements
    ).astype(float)
    return FigureOfMerit(
        1 - _compute_fraction_below(normal_ratings, lesion_ratings, lesion_weights),
        diseased_placements,
    )


def compute_wafroc1(
    max_fp_ratings: FloatArray,
    lesion_ratings: FloatArray,
    lesion_case_indices: NDArray[np.intp],
    lesion_weights: FloatArray,
) -> tuple[float, FloatArray]:
    """Compute wAFROC1, which uses every case's highest false mark and needs no normal cases.

    `lesion_case_indices` indexes `max_fp_ratings`.

    Returns:
        The area, and the area with each case left out in turn.
    """
    case_count = len(max_fp_ratings)
    is_diseased = np.bincount(lesion_case_indices, minlength=case_count) > 0
    diseased_count = is_diseased.sum()
    # A lesion wins against a false mark with a lower rating; a tie counts half.
    fp_placements = 1 - _compute_fraction_below(max_fp_ratings, lesion_ratings, lesion_weights)
    wins_against_case = fp_placements * diseased_count
    total_wins = wins_against_case.sum()
    lesion_placements = _compute_fraction_below(lesion_ratings, max_fp_ratings, np.ones(case_count))
    own_fp_ratings = max_fp_ratings[lesion_case_indices]
    wins_within_case = (lesion_ratings > own_fp_ratings) + (lesion_ratings == own_fp_ratings) / 2
    lesion_wins = lesion_weights * (lesion_placements * case_count - wins_within_case)
    wins_by_case = np.bincount(lesion_case_indices, lesion_wins, case_count)
    remaining_wins = total_wins - wins_against_case - wins_by_case
    remaining_pairs = (case_count - 1) * (diseased_count - is_diseased)
    return float(total_wins / (case_count * diseased_count)), remaining_wins / remaining_pairs


def compute_operating_points(
    negative_ratings: FloatArray, positive_ratings: FloatArray, weights: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return cumulative false and true positive counts, from 0, as the threshold falls.

    `weights` has one element for each of `positive_ratings`.
    """
    thresholds, threshold_indices = np.unique(
        -np.concatenate([negative_ratings, positive_ratings]), return_inverse=True
    )
    point_count = len(thresholds) + 1
    return (
        np.bincount(threshold_indices[: len(negative_ratings)] + 1, minlength=point_count).cumsum(
            dtype=float
        ),
        np.bincount(threshold_indices[len(negative_ratings) :] + 1, weights, point_count).cumsum(
            dtype=float
        ),
    )


def _compute_fraction_below(
    ratings: FloatArray, other_ratings: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the weighted fraction of `other_ratings` below each rating; a tie counts half."""
    order = np.argsort(other_ratings)
    sorted_ratings = other_ratings[order]
    cumulative_weights = np.r_[0, weights[order].cumsum()]
    tie_bounds = (
        np.searchsorted(sorted_ratings, ratings, "left"),
        np.searchsorted(sorted_ratings, ratings, "right"),
    )
    return np.asarray(
        (cumulative_weights[tie_bounds[0]] + cumulative_weights[tie_bounds[1]])
        / (2 * cumulative_weights[-1])
    )
