"""FROC curves and LUNA16's competition performance metric (CPM)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from napari_lungai.core.geometry import FloatArray
from napari_lungai.stats.bootstrap import (
    compute_percentile_interval,
    draw_weights_with_original,
)
from napari_lungai.stats.detection.matching import DetectionMatches, ScoredRows

STEPS_PER_DOUBLING = 16
CURVE_FP_RATES = 2.0 ** (np.arange(6 * STEPS_PER_DOUBLING + 1) / STEPS_PER_DOUBLING - 3)
CPM_FP_RATES = CURVE_FP_RATES[::STEPS_PER_DOUBLING]
"""1/8 to 8 false positives a scan: the mean sensitivity at these seven is the CPM."""


@dataclass(frozen=True, eq=False)
class FrocCurve:
    """Sensitivity at each of `CURVE_FP_RATES`, as measured and in each bootstrap draw of scans."""

    sensitivities: FloatArray
    bootstrap_samples: FloatArray

    @property
    def cpm(self) -> float:
        return float(compute_cpm(self.sensitivities))

    def to_summary(self) -> dict[str, Any]:
        """Return the CPM and its seven sensitivities, with 95 % intervals, by JSON key."""
        return {
            "cpm": self.cpm,
            "cpm_interval": compute_percentile_interval(
                compute_cpm(self.bootstrap_samples)
            ).tolist(),
            "fp_per_scan": CPM_FP_RATES.tolist(),
            "sensitivity": self.sensitivities[::STEPS_PER_DOUBLING].tolist(),
            "sensitivity_interval": compute_percentile_interval(
                self.bootstrap_samples[:, ::STEPS_PER_DOUBLING]
            ).tolist(),
        }


def compute_cpm(curves: FloatArray) -> FloatArray:
    """Average the sensitivities at `CPM_FP_RATES`. The last axis is `CURVE_FP_RATES`."""
    return np.asarray(curves[..., ::STEPS_PER_DOUBLING].mean(-1))


def compute_froc(matches: DetectionMatches) -> FrocCurve:
    """Compute the FROC curve, resampling each scan with its nodules and its false positives."""
    weights = draw_weights_with_original(matches.scan_count, seed=0)
    curves = _compute_curves(matches.nodules, weights, matches.false_positives, weights)
    return FrocCurve(curves[0], curves[1:])


def compute_two_source_froc(
    nodules: ScoredRows, false_positives: ScoredRows, scan_count: int
) -> FrocCurve:
    """Compute a FROC curve from false positives and nodules of different sets of scans.

    `scan_count` counts the scans of the false positives. The sets are resampled independently.
    """
    clusters, cluster_indices = np.unique(nodules.scan_indices, return_inverse=True)
    curves = _compute_curves(
        replace(nodules, scan_indices=cluster_indices),
        draw_weights_with_original(len(clusters), seed=0),
        false_positives,
        draw_weights_with_original(scan_count, seed=1),
    )
    return FrocCurve(curves[0], curves[1:])


def _compute_curves(
    nodules: ScoredRows,
    nodule_weights: FloatArray,
    false_positives: ScoredRows,
    scan_weights: FloatArray,
) -> FloatArray:
    """Compute a curve for each row of the weights, which have shape (samples, scans).

    The curve changes slope only at the score of a hit, so the false positives between two such
    scores are counted together. A sample then costs O(nodules), not O(marks).
    """
    hits = nodules.select_rows(np.isfinite(nodules.scores))
    breakpoints = np.unique(-hits.scores)
    hit_counts = _count_by_step(hits, breakpoints, nodule_weights.shape[1])
    fp_counts = _count_by_step(false_positives, breakpoints, scan_weights.shape[1])
    curves = np.full((len(scan_weights), len(CURVE_FP_RATES)), np.nan)
    for sample, curve in enumerate(curves):
        nodule_count = nodule_weights[sample, nodules.scan_indices].sum()
        if not nodule_count:
            continue
        # Interpolating in counts, not rates, keeps an exact rate exact.
        allowed_fp_counts = CURVE_FP_RATES * scan_weights[sample].sum()
        cumulative_hits = (hit_counts @ nodule_weights[sample]).cumsum()
        cumulative_fps = (fp_counts @ scan_weights[sample]).cumsum()
        curve[:] = np.interp(allowed_fp_counts, cumulative_fps, cumulative_hits) / nodule_count
    return curves


def _count_by_step(rows: ScoredRows, breakpoints: FloatArray, scan_count: int) -> csr_array:
    """Count `rows` by curve step and scan. `breakpoints` are negated scores, ascending.

    Step 0 is the origin; then come the scores above each breakpoint, and those equal to it.
    """
    steps: NDArray[np.intp] = 1 + np.searchsorted(breakpoints, -rows.scores, "left")
    steps += np.searchsorted(breakpoints, -rows.scores, "right")
    shape = (2 * len(breakpoints) + 2, scan_count)
    return csr_array((np.ones(len(steps)), (steps, rows.scan_indices)), shape)
