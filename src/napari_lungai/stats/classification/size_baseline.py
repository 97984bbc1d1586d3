"""Suspicion scores of labelled nodules, compared with diameter as a baseline predictor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.stats.classification.roc import (
    ClassificationLabels,
    compare_paired_bootstraps,
    summarize_bootstrap,
)

INTERMEDIATE_DIAMETER_RANGE_MM = (5, 15)
"""The range in which diameter discriminates least."""
MATCH_RADIUS_MM = 5.0
DECISION_THRESHOLD = 0.5


def find_nearest_rows(nodules: MarkTable, scored_marks: MarkTable) -> NDArray[np.intp]:
    """Return each nodule's nearest scored row within its radius or `MATCH_RADIUS_MM`, else -1.

    A row that is nearest to several nodules is assigned only to the closest of them.
    """
    nearest_rows = np.full(len(nodules.scan_names), -1)
    nearest_distances = np.full(len(nodules.scan_names), np.inf)
    for row, (scan_name, center) in enumerate(
        zip(nodules.scan_names, nodules.centers_lps_mm, strict=True)
    ):
        rows = scored_marks.get_row_indices(scan_name)
        distances = np.linalg.norm(scored_marks.centers_lps_mm[rows] - center, axis=1)
        if (distances <= max(MATCH_RADIUS_MM, nodules.values[row] / 2)).any():
            nearest_rows[row] = rows[distances.argmin()]
            nearest_distances[row] = distances.min()
    order = np.argsort(nearest_distances, kind="stable")
    matched_nodules = order[np.unique(nearest_rows[order], return_index=True)[1]]
    return np.where(np.isin(np.arange(len(nearest_rows)), matched_nodules), nearest_rows, -1)


def compare_with_diameter(
    labels: ClassificationLabels, scores: FloatArray, diameters_mm: FloatArray | None
) -> dict[str, Any]:
    """Compute the metrics of "all" nodules and, if it has both labels, the intermediate range."""
    groups = {"all": _compute_group_metrics(labels, scores, diameters_mm)}
    if diameters_mm is not None:
        low, high = INTERMEDIATE_DIAMETER_RANGE_MM
        is_in_range = (diameters_mm >= low) & (diameters_mm <= high)
        if len(set(labels.malignant[is_in_range])) == 2:
            subset_labels = ClassificationLabels(
                labels.malignant[is_in_range], labels.patient_ids[is_in_range]
            )
            groups[f"{low} to {high} mm"] = _compute_group_metrics(
                subset_labels, scores[is_in_range], diameters_mm[is_in_range]
            )
    return groups


def _compute_group_metrics(
    labels: ClassificationLabels, scores: FloatArray, diameters_mm: FloatArray | None
) -> dict[str, Any]:
    aucs = labels.bootstrap_auc(scores)
    metrics = {"nodules": len(scores), "malignant": int(labels.malignant.sum())}
    metrics |= summarize_bootstrap("auc", aucs)
    if diameters_mm is not None:
        diameter_aucs = labels.bootstrap_auc(diameters_mm)
        metrics |= summarize_bootstrap("diameter_auc", diameter_aucs)
        metrics |= compare_paired_bootstraps(aucs, diameter_aucs)
    if scores.min() >= 0 and scores.max() <= 1:
        metrics |= labels.compute_metrics(scores, scores >= DECISION_THRESHOLD)
    return metrics
