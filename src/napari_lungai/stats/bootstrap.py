"""Seeded bootstrap resampling, percentile intervals and p-values."""

import numpy as np

from napari_lungai.core.geometry import FloatArray

BOOTSTRAP_SAMPLE_COUNT = 1000


def draw_bootstrap_weights(
    cluster_count: int, sample_count: int = BOOTSTRAP_SAMPLE_COUNT, seed: int = 0
) -> FloatArray:
    """Return how often each cluster is drawn in each sample, shape (samples, clusters)."""
    return draw_bootstrap_counts(np.ones(cluster_count), sample_count, seed)


def draw_weights_with_original(cluster_count: int, seed: int = 0) -> FloatArray:
    """Return a row of ones for the original sample, followed by the bootstrap weights."""
    return np.vstack([np.ones(cluster_count), draw_bootstrap_weights(cluster_count, seed=seed)])


def draw_bootstrap_counts(
    counts: FloatArray, sample_count: int = BOOTSTRAP_SAMPLE_COUNT, seed: int = 0
) -> FloatArray:
    """Resample a contingency table with replacement, giving shape (samples, *counts.shape)."""
    total = int(counts.sum())
    samples = np.random.default_rng(seed).multinomial(total, counts.ravel() / total, sample_count)
    return samples.reshape(sample_count, *counts.shape).astype(float)


def compute_percentile_interval(bootstrap_samples: FloatArray) -> FloatArray:
    """Return the 95 % percentile interval over the first axis, as a last axis of low and high.

    Samples in which the statistic is undefined (NaN) are ignored.
    """
    return np.moveaxis(np.nanpercentile(bootstrap_samples, [2.5, 97.5], axis=0), 0, -1)


def estimate_ratio(numerators: FloatArray, denominators: FloatArray) -> tuple[float, list[float]]:
    """Return the ratio of two sums over clusters, and its 95 % bootstrap interval."""
    weights = draw_bootstrap_weights(len(numerators))
    with np.errstate(invalid="ignore"):
        ratios = (weights @ numerators) / (weights @ denominators)
    return float(numerators.sum() / denominators.sum()), compute_percentile_interval(
        ratios
    ).tolist()


def compute_bootstrap_p_value(differences: FloatArray) -> float:
    """Return the two-sided p-value against zero. Adding one to both counts keeps it above 0."""
    samples = differences[np.isfinite(differences)]
    tail_count = min((samples <= 0).sum(), (samples >= 0).sum())
    return float(min(1.0, 2 * (tail_count + 1) / (len(samples) + 1)))
