"""Inter-rater agreement.

Ratings have shape (subjects, raters), with NaN for a missing rating. Each statistic comes with its
95 % interval, and is NaN where the ratings do not define it.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtri

from napari_lungai.core.geometry import FloatArray
from napari_lungai.stats.bootstrap import compute_percentile_interval, draw_weights_with_original

_UNDEFINED_RESULT = np.nan, [np.nan, np.nan]


def compute_kappa(
    ratings: FloatArray,
    weights: Literal["linear", "quadratic"] | None = None,
    clusters: ArrayLike | None = None,
) -> tuple[float, list[float]]:
    """Compute Cohen's kappa for two raters, or for more its pooling over pairs (Conger 1980).

    `weights` apply to the distance between rating values. The interval is from a bootstrap of the
    subjects, or of their `clusters`, such as patients.
    """
    categories = np.unique(ratings[np.isfinite(ratings)])
    is_rated = np.isfinite(ratings).astype(float)
    pair_counts = is_rated.T @ is_rated * (1 - np.eye(ratings.shape[1]))
    if len(categories) < 2 or not pair_counts.any():
        return _UNDEFINED_RESULT
    distance = np.abs(categories[:, None] - categories)
    disagreement = {None: np.sign(distance), "linear": distance, "quadratic": distance**2}[weights]
    one_hot = (ratings[..., None] == categories).astype(float)
    votes = one_hot.sum(1)
    rater_counts = is_rated.sum(1)

    cluster_names, cluster_indices = np.unique(
        np.arange(len(ratings)) if clusters is None else clusters, return_inverse=True
    )
    subject_weights = draw_weights_with_original(len(cluster_names))[:, cluster_indices]
    # Each rater's marginal distribution over the categories: (samples, raters, categories).
    marginals = np.tensordot(subject_weights, one_hot, 1)
    marginals /= np.maximum(marginals.sum(-1, keepdims=True), 1)
    expected = ((pair_counts @ marginals) * (marginals @ disagreement)).sum(
        (1, 2)
    ) / pair_counts.sum()
    with np.errstate(invalid="ignore", divide="ignore"):
        observed = (
            subject_weights
            @ (votes @ disagreement * votes).sum(1)
            / (subject_weights @ (rater_counts * (rater_counts - 1)))
        )
        kappas = 1 - observed / expected
    if not np.isfinite(kappas[0]):
        return _UNDEFINED_RESULT
    return float(kappas[0]), compute_percentile_interval(kappas[1:]).tolist()


def compute_icc(ratings: FloatArray) -> tuple[float, list[float]]:
    """Compute ICC(2,1), the absolute agreement of single raters, on subjects that all rated.

    The interval and the symbols n, k and a are McGraw and Wong's (1996), for their case 2A.
    """
    table = ratings[np.isfinite(ratings).all(1)]
    n, k = table.shape
    if min(n, k) < 2 or not np.ptp(table.mean(1)):
        return _UNDEFINED_RESULT
    if not np.ptp(table, axis=1).any():
        return 1.0, [1.0, 1.0]
    ms_subjects, ms_raters, ms_error = compute_mean_squares(table)
    icc = (ms_subjects - ms_error) / (
        ms_subjects + (k - 1) * ms_error + k * (ms_raters - ms_error) / n
    )
    a = k * icc / (n * (1 - icc))
    rater_term = a * ms_raters
    error_term = (1 + a * (n - 1)) * ms_error
    df = (rater_term + error_term) ** 2 * (k - 1) / (rater_term**2 + error_term**2 / (n - 1))
    scaled_ms = ms_subjects * np.array([1 / fdtri(n - 1, df, 0.975), fdtri(df, n - 1, 0.975)])
    limits = (
        n * (scaled_ms - ms_error) / (k * ms_raters + (k * n - k - n) * ms_error + n * scaled_ms)
    )
    return float(icc), limits.tolist()


def compute_mean_squares(table: FloatArray) -> tuple[float, float, float]:
    """Return the two-way ANOVA mean squares of the rows, the columns and their interaction."""
    row_count, column_count = table.shape
    row_means = table.mean(1)
    column_means = table.mean(0)
    residuals = table - row_means[:, None] - column_means + table.mean()
    interaction = float(np.square(residuals).sum() / ((row_count - 1) * (column_count - 1)))
    return (
        float(column_count * row_means.var(ddof=1)),
        float(row_count * column_means.var(ddof=1)),
        interaction,
    )
