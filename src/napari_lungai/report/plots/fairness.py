"""Plots of a fairness audit."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from napari_lungai.report.palette import BLACK, GRAY, SERIES_COLORS
from napari_lungai.stats.fairness.audit import FairnessAudit
from napari_lungai.stats.fairness.estimates import AuditRow, IntervalEstimate
from napari_lungai.stats.fairness.groups import Grouping, format_group_name, is_group_too_small
from napari_lungai.stats.figures_of_merit import compute_operating_points

GROUP_COLORS = (BLACK, *SERIES_COLORS, GRAY)
_MARKERS = "osD^vP<X"
_CURVE_POINT_COUNT = 200
_WIDTH_INCHES = 10.5
_ROW_GAP_INCHES = 0.6
_BOTTOM_MARGIN_INCHES = 0.6
_LEGEND_COLUMN_COUNT = 4


def select_plotted_groups(audit: FairnessAudit, grouping: Grouping) -> list[str]:
    """Return the groups that are large enough, most cancers first, at most one for each colour."""
    control_counts, case_counts = grouping.count_by_group(
        np.ones_like(audit.has_cancer), audit.has_cancer
    ).T
    indices = [
        index
        for index in np.argsort(-case_counts, kind="stable")
        if not is_group_too_small(case_counts[index], control_counts[index])
    ]
    return [grouping.group_names[index] for index in indices[: len(GROUP_COLORS)]]


def plot_group_accuracy(audit: FairnessAudit, grouping: Grouping) -> Figure:
    """Plot sensitivity and specificity by strategy and group."""
    groups = select_plotted_groups(audit, grouping)
    strategy_names = [decision.strategy.name for decision in audit.decisions]
    figure, panels = _create_figure(
        groups, 2, 2, len(strategy_names) * (0.2 + 0.05 * len(groups)), left_margin_inches=1.9
    )
    for axes, metric in zip(panels, ("sensitivity", "specificity"), strict=True):
        for index, group in enumerate(groups):
            rows = _filter_rows(audit, "measures", by=grouping.name, group=group, too_small=False)
            y_offset = 0.8 * ((index + 0.5) / len(groups) - 0.5)
            values, errors = _to_percent_error_bars([row[metric] for row in rows])
            y_positions = [strategy_names.index(row["strategy"]) + y_offset for row in rows]
            axes.errorbar(values, y_positions, xerr=errors, ls="", **_get_series_style(index))
        _draw_row_stripes(axes, len(strategy_names), f"{metric.capitalize()}, %")
        axes.set_xlim(0, 100)
    panels[0].set_yticks(
        range(len(strategy_names)), [decision.strategy.title for decision in audit.decisions]
    )
    return figure


def plot_strategy_roc_curves(audit: FairnessAudit) -> Figure:
    """Plot each strategy's ROC curve by group, with a marker at its published threshold."""
    grouping = audit.main_grouping
    groups = select_plotted_groups(audit, grouping)
    figure, panels = _create_figure(groups, len(audit.decisions), 5, 1.7)
    for axes, decision in zip(panels, audit.decisions, strict=True):
        scores = decision.scores
        name = decision.strategy.name
        for index, group in enumerate(groups):
            (row,) = _filter_rows(audit, "measures", strategy=name, by=grouping.name, group=group)
            is_member = grouping.group_indices == grouping.group_names.index(group)
            is_included = is_member & ~np.isnan(scores)
            control_scores = scores[is_included & ~audit.has_cancer]
            case_scores = scores[is_included & audit.has_cancer]
            if is_group_too_small(len(case_scores), len(control_scores)):
                continue
            fp_counts, tp_counts = compute_operating_points(
                control_scores[np.isfinite(control_scores)], case_scores[np.isfinite(case_scores)]
            )
            point_indices = np.linspace(0, len(tp_counts) - 1, _CURVE_POINT_COUNT).astype(int)
            curve = (
                100 * fp_counts[point_indices] / len(control_scores),
                100 * tp_counts[point_indices] / len(case_scores),
            )
            axes.plot(*curve, color=GROUP_COLORS[index], lw=1)
            point = 100 * row["false_positive_rate"].value, 100 * row["sensitivity"].value
            axes.plot(*point, mec="white", zorder=3, **_get_series_style(index, marker_size=6))
        _format_square_axes(axes, decision.strategy.title, 100)
        axes.set(xticks=(0, 50, 100), yticks=(0, 50, 100))
    _set_axis_labels(figure, "False-positive rate, %", "Sensitivity, %")
    return figure


def plot_risk_calibration(audit: FairnessAudit) -> Figure:
    """Plot observed against predicted risk, by risk quintile."""
    grouping = audit.main_grouping
    groups = select_plotted_groups(audit, grouping)
    models = [
        decision.strategy
        for decision in audit.decisions
        if _filter_rows(audit, "calibration", strategy=decision.strategy.name)
    ]
    figure, panels = _create_figure(groups, len(models), max(4, len(models)), 2.0)
    for axes, model in zip(panels, models, strict=True):
        max_percent = 0.1
        for index, group in enumerate(groups):
            rows = _filter_rows(
                audit, "calibration", strategy=model.name, by=grouping.name, group=group
            )
            rows = [row for row in rows if not row["too_small"]]
            values, errors = _to_percent_error_bars([row["observed"] for row in rows])
            predicted = [100 * row["predicted"] for row in rows]
            axes.errorbar(predicted, values, errors, **_get_series_style(index))
            max_percent = max([max_percent, *predicted, *values])
        _format_square_axes(
            axes, f"{model.title}, {model.measure.horizon_years} years", 1.15 * max_percent
        )
    _set_axis_labels(figure, "Predicted risk, %", "Observed, %")
    return figure


def plot_mitigations(
    labels: Sequence[str],
    overall_rows: Sequence[AuditRow],
    group_rows: Sequence[AuditRow],
    target_metric: str,
) -> Figure:
    """Plot a group's gap, and overall sensitivity and specificity, before and after each change."""
    figure, panels = _create_figure(
        ["before", "after"], 3, 3, 0.24 * len(labels) + 0.2, left_margin_inches=3.6
    )
    columns = (
        (group_rows, f"{target_metric}_gap", f"Gap in {target_metric}, points"),
        (overall_rows, "sensitivity", "Sensitivity, all, %"),
        (overall_rows, "specificity", "Specificity, all, %"),
    )
    y_positions = np.arange(len(labels))
    for axes, (rows, metric, title) in zip(panels, columns, strict=True):
        for index, side in enumerate(("before", "after")):
            values, errors = _to_percent_error_bars([row[f"{metric}_{side}"] for row in rows])
            axes.errorbar(
                values,
                y_positions + 0.3 * index - 0.15,
                xerr=errors,
                ls="",
                **_get_series_style(index),
            )
        _draw_row_stripes(axes, len(labels), title)
    panels[0].axvline(0, color="#888888", lw=0.8)
    panels[0].set_yticks(y_positions, labels, parse_math=False)
    return figure


def _filter_rows(audit: FairnessAudit, table_name: str, **criteria: object) -> list[AuditRow]:
    return [
        row
        for row in audit.tables[table_name]
        if all(row[column] == value for column, value in criteria.items())
    ]


def _create_figure(
    legend_labels: Sequence[str],
    panel_count: int,
    column_count: int,
    panel_inches: float,
    left_margin_inches: float = 0.7,
) -> tuple[Figure, list[Axes]]:
    """Create a grid of panels with fixed margins; a layout engine would double the drawing time."""
    row_count = ceil(panel_count / column_count)
    top_margin_inches = 0.35 + 0.25 * ceil(len(legend_labels) / _LEGEND_COLUMN_COUNT)
    height = (
        row_count * (panel_inches + _ROW_GAP_INCHES)
        - _ROW_GAP_INCHES
        + top_margin_inches
        + _BOTTOM_MARGIN_INCHES
    )
    figure = Figure(figsize=(_WIDTH_INCHES, height))
    grid = figure.add_gridspec(
        row_count,
        column_count,
        left=left_margin_inches / _WIDTH_INCHES,
        right=0.98,
        bottom=_BOTTOM_MARGIN_INCHES / height,
        top=1 - top_margin_inches / height,
        hspace=_ROW_GAP_INCHES / panel_inches,
        wspace=0.055 * column_count,
    )
    handles = [Line2D([], [], **_get_series_style(index)) for index in range(len(legend_labels))]
    names = [
        name if len(name) <= 30 else f"{name[:16]}\N{HORIZONTAL ELLIPSIS}{name[-13:]}"
        for name in map(format_group_name, legend_labels)
    ]
    for text in figure.legend(
        handles, names, loc="upper center", ncols=_LEGEND_COLUMN_COUNT, frameon=False
    ).texts:
        text.set_parse_math(False)
    return figure, [figure.add_subplot(grid[index]) for index in range(panel_count)]


def _get_series_style(series_index: int, marker_size: int = 4) -> dict[str, Any]:
    return {
        "color": GROUP_COLORS[series_index],
        "marker": _MARKERS[series_index],
        "ms": marker_size,
        "lw": 1,
    }


def _to_percent_error_bars(estimates: Sequence[IntervalEstimate]) -> tuple[Any, Any]:
    """Return the values in per cent, and their distances to the interval limits, shape (2, n)."""
    values, low, high = (
        100
        * np.reshape(
            [(estimate.value, estimate.low, estimate.high) for estimate in estimates], (-1, 3)
        ).T
    )
    return values, np.maximum([values - low, high - values], 0)


def _draw_row_stripes(axes: Axes, row_count: int, label: str) -> None:
    for row in range(0, row_count, 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f1f2f4", lw=0, zorder=0)
    axes.set(xlabel=label, ylim=(row_count - 0.5, -0.5), yticks=[])


def _format_square_axes(axes: Axes, title: str, axis_limit: float) -> None:
    axes.plot([0, axis_limit], [0, axis_limit], color="#bbbbbb", lw=0.8, ls=":", zorder=0)
    axes.set(xlim=(0, axis_limit), ylim=(0, axis_limit))
    axes.set_title(title, fontsize=9, y=1)


def _set_axis_labels(figure: Figure, x_label: str, y_label: str) -> None:
    figure.supxlabel(x_label, fontsize=10)
    figure.supylabel(y_label, fontsize=10, x=0.01)
