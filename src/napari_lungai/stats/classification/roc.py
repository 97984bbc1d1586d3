"""Discrimination and calibration of malignancy scores, with a bootstrap of patients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.stats.bootstrap import compute_percentile_interval, draw_bootstrap_weights
from napari_lungai.stats.figures_of_merit import compute_auc, compute_operating_points

CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True, eq=False)
class ClassificationLabels:
    """Each nodule's label and patient. All metrics share the bootstrap samples, so are paired."""

    malignant: BoolArray
    patient_ids: NDArray[Any]

    def __post_init__(self) -> None:
        if len(np.unique(self.malignant)) < 2:
            raise Refusal(
                f"The {len(self.malignant)} nodules all have one label; "
                "give both malignant and benign ones."
            )

    @cached_property
    def _bootstrap_indices(self) -> list[NDArray[np.intp]]:
        """The rows of the original sample, then of each bootstrap sample that has both labels."""
        patients, patient_indices = np.unique(self.patient_ids, return_inverse=True)
        rows = np.arange(len(patient_indices))
        samples = (
            rows.repeat(weights[patient_indices].astype(int))
            for weights in draw_bootstrap_weights(len(patients))
        )
        return [rows, *(sample for sample in samples if np.ptp(self.malignant[sample].astype(int)))]

    def _bootstrap_metric(
        self, metric: Callable[[BoolArray, Any], float], values: NDArray[Any]
    ) -> FloatArray:
        return np.array(
            [metric(self.malignant[rows], values[rows]) for rows in self._bootstrap_indices]
        )

    def bootstrap_auc(self, scores: FloatArray) -> FloatArray:
        """Return the AUC of the original sample, followed by that of each bootstrap sample."""
        return self._bootstrap_metric(compute_roc_auc, scores)

    def compute_metrics(
        self, probabilities: FloatArray, predicted_malignant: BoolArray
    ) -> dict[str, Any]:
        """Compute the metrics of the binary predictions and the calibration, by JSON key."""
        decision_metrics = {
            "accuracy": _compute_accuracy,
            "f1": _compute_f1,
            "sensitivity": _compute_sensitivity,
            "specificity": _compute_specificity,
        }
        metrics: dict[str, Any] = {}
        for name, metric in decision_metrics.items():
            metrics |= summarize_bootstrap(
                name, self._bootstrap_metric(metric, predicted_malignant)
            )
        brier_scores = self._bootstrap_metric(_compute_brier_score, probabilities)
        metrics |= summarize_bootstrap("brier", brier_scores)
        metrics["calibration_error"] = compute_calibration_error(self.malignant, probabilities)
        return metrics


def compute_roc_auc(malignant: BoolArray, scores: FloatArray) -> float:
    """Compute the empirical ROC AUC, in which a tie counts half."""
    return compute_auc(scores[~malignant], scores[malignant]).value


def summarize_bootstrap(name: str, values: FloatArray) -> dict[str, Any]:
    """Return `name` and `<name>_interval` from the original value and its bootstrap samples."""
    return {
        name: float(values[0]),
        f"{name}_interval": compute_percentile_interval(values[1:]).tolist(),
    }


def compare_paired_bootstraps(first: FloatArray, second: FloatArray) -> dict[str, Any]:
    """Test `first` minus `second`, each the original value followed by its bootstrap samples.

    The p-value is from a z-test with the bootstrap standard error, so it has no lower bound.
    """
    differences = first - second
    standard_error = differences[1:].std()
    p_value = (
        2 * ndtr(-abs(differences[0]) / standard_error)
        if standard_error > 1e-12
        else np.isclose(differences[0], 0)
    )
    return {**summarize_bootstrap("difference", differences), "p": float(p_value)}


def find_youden_threshold(malignant: BoolArray, scores: FloatArray) -> float:
    """Return the threshold that maximizes sensitivity plus specificity, midway between scores."""
    fp_counts, tp_counts = compute_operating_points(scores[~malignant], scores[malignant])
    descending_scores = np.unique(scores)[::-1]
    best_index = int((tp_counts / tp_counts[-1] - fp_counts / fp_counts[-1])[1:].argmax())
    return float(descending_scores[best_index : best_index + 2].mean())


def compute_reliability_curve(
    malignant: BoolArray, probabilities: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean probability, malignant fraction and count in each non-empty equal bin."""
    bins = np.minimum(probabilities * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    predicted, observed = (
        np.bincount(bins, values) / counts for values in (probabilities, malignant)
    )
    return predicted, observed, counts.astype(float)


def compute_calibration_error(malignant: BoolArray, probabilities: FloatArray) -> float:
    """Compute the expected calibration error. It is biased upwards, so it has no interval."""
    predicted, observed, counts = compute_reliability_curve(malignant, probabilities)
    return float(np.average(np.abs(predicted - observed), weights=counts))


def _compute_f1(malignant: BoolArray, predicted_malignant: BoolArray) -> float:
    return float(
        2 * (malignant & predicted_malignant).sum() / (malignant.sum() + predicted_malignant.sum())
    )


def _compute_accuracy(malignant: BoolArray, predicted_malignant: BoolArray) -> float:
    return float(np.mean(malignant == predicted_malignant))


def _compute_sensitivity(malignant: BoolArray, predicted_malignant: BoolArray) -> float:
    return float(predicted_malignant[malignant].mean())


def _compute_specificity(malignant: BoolArray, predicted_malignant: BoolArray) -> float:
    return float(1 - predicted_malignant[~malignant].mean())


def _compute_brier_score(malignant: BoolArray, probabilities: FloatArray) -> float:
    return float(np.mean((probabilities - malignant) ** 2))
