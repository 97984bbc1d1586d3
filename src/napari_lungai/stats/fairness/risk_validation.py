"""Discrimination and calibration of a risk model in each group."""

from statistics import NormalDist

import numpy as np

from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.stats.fairness.estimates import (
    AuditRow,
    IntervalEstimate,
    estimate_proportion,
)
from napari_lungai.stats.fairness.groups import Grouping, is_group_too_small
from napari_lungai.stats.figures_of_merit import compute_auc

CALIBRATION_BIN_COUNT = 5
_Z_95 = NormalDist().inv_cdf(0.975)


def validate_risk_model(
    risks: FloatArray, has_cancer: BoolArray, events: FloatArray, grouping: Grouping
) -> list[AuditRow]:
    """Return each group's AUC and ratio of observed to expected events.

    `events` is the predicted outcome within the model's horizon: 1, 0, or NaN where unknown.
    """
    rows = []
    for group in range(len(grouping.group_names)):
        is_included = (grouping.group_indices == group) & ~np.isnan(risks)
        case_risks = risks[is_included & has_cancer]
        control_risks = risks[is_included & ~has_cancer]
        has_follow_up = is_included & ~np.isnan(events)
        count = int(has_follow_up.sum())
        observed = int(events[has_follow_up].sum())
        expected = float(risks[has_follow_up].sum())
        ratio = (
            estimate_proportion(observed, count).divide_by(expected / count)
            if expected
            else IntervalEstimate()
        )
        rows.append(
            {
                **grouping.build_base_row(group, len(case_risks), len(control_risks)),
                "auc": _estimate_auc(control_risks, case_risks),
                "observed": observed if count else np.nan,
                "expected": expected if count else np.nan,
                "observed_to_expected": ratio,
            }
        )
    return rows


def compute_calibration_rows(
    risks: FloatArray, events: FloatArray, grouping: Grouping
) -> list[AuditRow]:
    """Return the mean predicted and the observed risk in each risk quintile of each group."""
    rows = []
    for group, name in enumerate(grouping.group_names):
        person_indices = np.flatnonzero(
            (grouping.group_indices == group) & ~np.isnan(risks + events)
        )
        if len(person_indices) < CALIBRATION_BIN_COUNT:
            continue
        event_count = int(events[person_indices].sum())
        for quintile, bin_indices in enumerate(
            np.array_split(
                person_indices[np.argsort(risks[person_indices])], CALIBRATION_BIN_COUNT
            ),
            1,
        ):
            rows.append(
                {
                    "by": grouping.name,
                    "group": name,
                    "too_small": is_group_too_small(event_count, len(person_indices) - event_count),
                    "fifth": quintile,
                    "people": len(bin_indices),
                    "predicted": float(risks[bin_indices].mean()),
                    "observed": estimate_proportion(
                        int(events[bin_indices].sum()), len(bin_indices)
                    ),
                }
            )
    return rows


def _estimate_auc(control_risks: FloatArray, case_risks: FloatArray) -> IntervalEstimate:
    """Estimate the AUC with DeLong's interval."""
    if min(len(control_risks), len(case_risks)) < 2:
        return IntervalEstimate()
    area = compute_auc(np.sort(control_risks), case_risks)  # Sorted lookups are faster.
    variance = sum(
        placements.var(ddof=1) / len(placements)
        for placements in (area.normal_placements, area.diseased_placements)
    )
    half_width = _Z_95 * float(np.sqrt(variance))
    return IntervalEstimate(
        area.value, max(0.0, area.value - half_width), min(1.0, area.value + half_width)
    )
