"""Paired comparison of two eligibility decisions, with a bootstrap of people."""

import warnings

import numpy as np

from napari_lungai.clinical.screening.strategies import StrategyDecision
from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.stats.bootstrap import compute_percentile_interval, draw_bootstrap_counts
from napari_lungai.stats.fairness.estimates import AuditRow, IntervalEstimate
from napari_lungai.stats.fairness.group_metrics import COMPARED_METRICS, compute_metric_fractions
from napari_lungai.stats.fairness.groups import (
    OVERALL_GROUP,
    Grouping,
    build_overall_grouping,
    is_group_too_small,
)


def compare_eligibility(
    eligible_before: FloatArray,
    eligible_after: FloatArray,
    has_cancer: BoolArray,
    grouping: Grouping,
    seed: int,
) -> list[AuditRow]:
    """Return an overall row, then one for each group, on the people who are decided in both."""
    counts = grouping.count_by_group(
        ~np.isnan(eligible_before + eligible_after),
        has_cancer,
        eligible_before == 1,
        eligible_after == 1,
    )
    if not counts.any():
        return []
    # Axes: observed, then bootstrap samples; groups, then everyone; cancer; before; after.
    observed = counts.astype(np.float64)
    tables = np.concatenate([observed[np.newaxis], draw_bootstrap_counts(observed, seed=seed)])
    tables = np.concatenate([tables, tables.sum(axis=1, keepdims=True)], axis=1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty groups
        metrics = _compute_metrics(tables, grouping.reference_indices)
        intervals = {
            name: compute_percentile_interval(values[1:]) for name, values in metrics.items()
        }
    case_control_counts = tables[0].sum(axis=(2, 3)).astype(int)[:, ::-1].tolist()
    rows = []
    row_sources = [(build_overall_grouping(0), -1)]  # The last index of the tables is everyone.
    if grouping.name != OVERALL_GROUP:
        row_sources += [(grouping, group) for group in range(len(grouping.group_names))]
    for row_grouping, group in row_sources:
        row = row_grouping.build_base_row(group, *case_control_counts[group])
        reference = grouping.reference_indices.get(group)
        row["reference"] = "" if reference is None else grouping.group_names[reference]
        row["too_small"] |= reference is not None and is_group_too_small(
            *case_control_counts[reference]
        )
        row["eligible_before"] = int(tables[0, group, :, 1, :].sum())
        row["eligible_after"] = int(tables[0, group, :, :, 1].sum())
        for name, values in metrics.items():
            row[name] = IntervalEstimate(float(values[0, group]), *intervals[name][group].tolist())
        rows.append(row)
    return rows


def select_at_matched_count(
    standard: StrategyDecision, other: StrategyDecision, seed: int
) -> FloatArray:
    """Return the eligibility under `other`, scaled to screen as many people as `standard`.

    Ties are broken at random. A rule that admits too few people at any threshold selects fewer.
    """
    scores = other.scores / other.thresholds
    decided_rows = np.flatnonzero(~np.isnan(standard.eligible + scores))
    decided_rows = np.random.default_rng(seed).permutation(decided_rows)
    selected_rows = decided_rows[
        np.argsort(-scores[decided_rows], kind="stable")[
            : int(standard.eligible[decided_rows].sum())
        ]
    ]
    eligible = np.full(len(scores), np.nan)
    eligible[decided_rows] = 0
    eligible[selected_rows] = np.isfinite(scores[selected_rows])
    return eligible


def _compute_metrics(
    tables: FloatArray, reference_indices: dict[int, int]
) -> dict[str, FloatArray]:
    before_and_after = (
        compute_metric_fractions(tables.sum(axis=-1)),
        compute_metric_fractions(tables.sum(axis=-2)),
    )
    metrics = {}
    for metric in COMPARED_METRICS:
        values = np.array([np.divide(*fractions[metric]) for fractions in before_and_after])
        gaps = np.full_like(values, np.nan)
        for group, reference in reference_indices.items():
            gaps[..., group] = values[..., group] - values[..., reference]
        for name, (before, after) in ((metric, values), (f"{metric}_gap", gaps)):
            metrics[f"{name}_before"] = before
            metrics[f"{name}_after"] = after
            metrics[f"{name}_change"] = after - before
    return metrics
