"""A strategy's metrics in each group, and the gaps between groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.stats.fairness.estimates import (
    AuditRow,
    Proportion,
    estimate_proportion,
    estimate_proportion_difference,
)
from napari_lungai.stats.fairness.groups import Grouping

COMPARED_METRICS = ("share_eligible", "sensitivity", "specificity")


def compute_metric_fractions(confusion_counts: NDArray[Any]) -> dict[str, Proportion]:
    """Return each metric's counts. The last two axes are cancer and eligibility (no, yes)."""
    (tn, fp), (fn, tp) = np.moveaxis(confusion_counts, (-2, -1), (0, 1))
    return {
        "share_eligible": Proportion(fp + tp, tn + fp + fn + tp),
        "sensitivity": Proportion(tp, fn + tp),
        "specificity": Proportion(tn, tn + fp),
        "false_positive_rate": Proportion(fp, tn + fp),
        "positive_predictive_value": Proportion(tp, fp + tp),
        "negative_predictive_value": Proportion(tn, tn + fn),
    }


def compute_group_metrics(
    eligible: FloatArray, has_cancer: BoolArray, grouping: Grouping
) -> list[AuditRow]:
    """Return a row for each group. `eligible` is 1, 0, or NaN for undecided and left out."""
    undecided_counts = grouping.count_by_group(np.isnan(eligible))
    rows = []
    for group, table in enumerate(_count_confusion_tables(eligible, has_cancer, grouping)):
        estimates = {
            name: estimate_proportion(*counts)
            for name, counts in compute_metric_fractions(table).items()
        }
        rows.append(
            {
                **_build_base_row(grouping, group, table),
                "undecided": int(undecided_counts[group]),
                "eligible": int(table[:, 1].sum()),
                "eligible_cases": int(table[1, 1]),
                **estimates,
                "number_needed_to_screen": estimates["positive_predictive_value"].to_reciprocal(),
            }
        )
    return rows


def compute_group_gaps(
    eligible: FloatArray, has_cancer: BoolArray, grouping: Grouping
) -> list[AuditRow]:
    """Return each group minus its reference group. A row is too small if either group is."""
    tables = _count_confusion_tables(eligible, has_cancer, grouping)
    rows = []
    for group, reference in grouping.reference_indices.items():
        row = _build_base_row(grouping, group, tables[group]) | {
            "reference": grouping.group_names[reference]
        }
        row["too_small"] |= _build_base_row(grouping, reference, tables[reference])["too_small"]
        group_fractions = compute_metric_fractions(tables[group])
        reference_fractions = compute_metric_fractions(tables[reference])
        for name in COMPARED_METRICS:
            row[f"{name}_gap"], row[f"{name}_p"] = estimate_proportion_difference(
                group_fractions[name], reference_fractions[name]
            )
        rows.append(row)
    return rows


def _count_confusion_tables(
    eligible: FloatArray, has_cancer: BoolArray, grouping: Grouping
) -> NDArray[np.intp]:
    return grouping.count_by_group(~np.isnan(eligible), has_cancer, eligible == 1)


def _build_base_row(
    grouping: Grouping, group_index: int, confusion_counts: NDArray[np.intp]
) -> AuditRow:
    return grouping.build_base_row(
        group_index, confusion_counts[1].sum(), confusion_counts[0].sum()
    )
