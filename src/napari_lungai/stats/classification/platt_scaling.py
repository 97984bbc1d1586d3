"""Platt scaling: a linear map from a score to log-odds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from napari_lungai.core.geometry import FloatArray


def fit_platt_scaling(scores: FloatArray, outcomes: ArrayLike) -> tuple[float, float]:
    """Return the slope and intercept for `outcomes` from 0 to 1.

    The labels are smoothed as by Platt (1999), so that the slope is finite for separable scores.
    """
    labels = np.asarray(outcomes, dtype=float)
    targets = labels * (1 - 1 / (labels.sum() + 2)) + (1 - labels) / ((1 - labels).sum() + 2)
    return fit_logistic_regression(scores, targets)


def fit_logistic_regression(
    scores: FloatArray, targets: FloatArray, weights: ArrayLike = 1.0
) -> tuple[float, float]:
    """Return the slope and intercept. The slope is positive, so the ranking is preserved."""
    mean = scores.mean() if len(scores) else 0.0
    std = (scores.std() or 1.0) if len(scores) else 1.0
    z_scores = (scores - mean) / std

    def compute_loss(coefficients: FloatArray) -> float:
        logits = np.polyval(coefficients, z_scores)
        return float(np.multiply(weights, np.logaddexp(0, logits) - targets * logits).sum())

    slope, intercept = minimize(compute_loss, [1.0, 0.0], bounds=[(0.01, None), (None, None)]).x
    return float(slope / std), float(intercept - slope * mean / std)
