"""Readers and cases for the next two-arm study, from this one's variances.

Hillis, Obuchowski and Berbaum, Academic Radiology 18 (2011), equations 9 and 10.
"""

import numpy as np
from scipy.special import fdtri, ncfdtr

from napari_lungai.core.geometry import FloatArray
from napari_lungai.stats.mrmc.obuchowski_rockette import MAX_DEGREES_OF_FREEDOM, VarianceComponents

ALPHA = 0.05
TARGET_POWER = 0.8
MIN_CASES = 20
MAX_CASES = 10_000


def compute_reader_by_arm_variance(pilot: VarianceComponents) -> float:
    """Estimate the variance of the reader-by-arm interaction. The estimate can be negative."""
    return pilot.ms_tr - pilot.var + pilot.cov1 + pilot.cov2_minus_cov3


def compute_power(
    pilot: VarianceComponents,
    pilot_case_count: float,
    effect_size: float,
    reader_count: int,
    case_counts: FloatArray,
) -> FloatArray:
    """Compute the two-sided test's power, readers and cases random, at the pilot's prevalence."""
    interaction = max(compute_reader_by_arm_variance(pilot), 0)
    scale = pilot_case_count / case_counts
    mean_square = interaction + scale * (pilot.var - pilot.cov1 - pilot.cov2_minus_cov3)
    denominator = mean_square + scale * reader_count * pilot.cov2_minus_cov3
    with np.errstate(divide="ignore", invalid="ignore"):
        ddf = np.minimum(
            (reader_count - 1) * (denominator / mean_square) ** 2, MAX_DEGREES_OF_FREEDOM
        )
        noncentrality = reader_count * effect_size**2 / (2 * denominator)
    # Power is 1 long before this bound, and ncfdtr gives NaN far beyond it.
    return np.asarray(1 - ncfdtr(1, ddf, noncentrality.clip(max=500), fdtri(1, ddf, 1 - ALPHA)))


def find_required_case_count(
    pilot: VarianceComponents, pilot_case_count: float, effect_size: float, reader_count: int
) -> int | None:
    """Return the fewest cases that reach `TARGET_POWER`, or None if `MAX_CASES` do not."""

    def select_sufficient(case_counts: FloatArray) -> FloatArray:
        return case_counts[
            compute_power(pilot, pilot_case_count, effect_size, reader_count, case_counts)
            >= TARGET_POWER
        ]

    # No bisection: more cases also mean fewer degrees of freedom, so power can fall again.
    coarse_counts = np.geomspace(MIN_CASES, MAX_CASES, 100).round()
    sufficient_counts = select_sufficient(coarse_counts)
    if not len(sufficient_counts):
        return None
    lower_bound = coarse_counts[coarse_counts < sufficient_counts[0]].max(initial=MIN_CASES)
    return int(select_sufficient(np.arange(lower_bound, sufficient_counts[0] + 1))[0])
