"""Evaluation of a system's suspicion scores against labelled nodules."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.io.tables.malignancy_labels import read_malignancy_labels, read_suspicion_scores
from napari_lungai.stats.classification.roc import ClassificationLabels
from napari_lungai.stats.classification.size_baseline import (
    compare_with_diameter,
    find_nearest_rows,
)
from napari_lungai.stats.detection.coordinate_check import check_coordinate_system
from napari_lungai.stats.detection.matching import check_scan_name_spelling

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class MalignancyEvaluation:
    """The labelled nodules that have a score. The arrays have one element for each."""

    labels: ClassificationLabels
    scores: FloatArray
    diameters_mm: FloatArray | None
    unscored_count: int
    """Labelled nodules that are in a scored scan, but have no score at their position."""
    other_scan_count: int
    """Labelled nodules in scans that were not scored."""

    def collect_predictors(self) -> dict[str, FloatArray]:
        """Return the scores and, if the reference has them, the diameters, by legend label."""
        predictors = {"suspicion": self.scores}
        if self.diameters_mm is not None:
            predictors["diameter"] = self.diameters_mm
        return predictors

    def to_json(self) -> dict[str, Any]:
        """Compute the metrics and return the output of `lungai evaluate malignancy --json`."""
        groups = compare_with_diameter(self.labels, self.scores, self.diameters_mm)
        overall = groups.pop("all")
        return {
            **overall,
            "in_other_scans": self.other_scan_count,
            "not_scored": self.unscored_count,
            "groups": groups,
        }


def evaluate_malignancy(
    scores_path: Path, reference_path: Path, splits: Sequence[str], on_note: Callable[[str], None]
) -> MalignancyEvaluation:
    """Pair each labelled nodule with the nearest score at its position.

    Args:
        scores_path: A results directory of `lungai analyze`, or a table of suspicion scores.
        reference_path: The labelled nodules, in LPS millimetres.
        splits: The values of the reference's split column to keep; empty keeps every row.
        on_note: Called with each remark about how the reference was read.
    """
    scored_marks, scored_scans = read_suspicion_scores(scores_path)
    nodules = read_malignancy_labels(reference_path, splits, on_note=on_note)
    reference = MarkTable.from_rows(
        [
            (nodule.scan, np.array(nodule.center_lps_mm), nodule.diameter_mm or 0)
            for nodule in nodules
        ]
    )
    check_scan_name_spelling(sorted(scored_scans), set(reference.scan_names))
    check_coordinate_system(reference, scored_marks, reference_path.name, scores_path.name)
    score_rows = find_nearest_rows(reference, scored_marks)
    has_score = score_rows >= 0
    matched = list(compress(nodules, has_score))
    logger.debug("%d of %d labelled nodules have a score", len(matched), len(nodules))
    if not matched:
        raise Refusal(
            f"No score in {scores_path} lies on a labelled nodule; "
            "check that both name the scans alike and give LPS millimetres."
        )
    other_scan_count = sum(nodule.scan not in scored_scans for nodule in nodules)
    has_diameters = matched[0].diameter_mm is not None
    return MalignancyEvaluation(
        labels=ClassificationLabels(
            np.array([nodule.malignant for nodule in matched]),
            np.array([nodule.patient for nodule in matched]),
        ),
        scores=scored_marks.values[score_rows[has_score]],
        diameters_mm=reference.values[has_score] if has_diameters else None,
        unscored_count=len(nodules) - len(matched) - other_scan_count,
        other_scan_count=other_scan_count,
    )
