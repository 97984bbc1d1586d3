"""Plots of a reader study."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import ceil
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from napari_lungai.core.geometry import FloatArray
from napari_lungai.report.palette import SERIES_COLORS
from napari_lungai.stats.figures_of_merit import compute_operating_points
from napari_lungai.stats.mrmc.analysis import MrmcAnalysis
from napari_lungai.stats.mrmc.rating_arrays import RatingArrays
from napari_lungai.stats.mrmc.reader_metrics import has_enough_normal_cases

LINE_STYLES = ("-", "--", "-.", ":")
CURVE_POINT_COUNT = 400
PANELS_PER_ROW = 3

Curve = tuple[FloatArray, FloatArray]
ArmReaderIndex = tuple[int, int]


class _CurvePanel(NamedTuple):
    title: str
    x_label: str
    y_label: str
    compute_curve: Callable[[RatingArrays, ArmReaderIndex], Curve | None]


def plot_reader_curves(analysis: MrmcAnalysis) -> Figure:
    """Plot each reader's empirical curve, each arm's vertical average, and the model's curve."""
    panels = _list_curve_panels(analysis)
    figure = Figure(figsize=(max(3.4 * len(panels), 4.2), 4.1), layout="constrained")
    (axes_row,) = figure.subplots(1, len(panels), squeeze=False)
    lines_by_label: dict[str, Line2D] = {}
    for axes, panel in zip(axes_row, panels, strict=True):
        lines_by_label |= _draw_curve_panel(axes, panel, analysis)
    labels = [fill(label, 30) for label in lines_by_label]
    legend = figure.legend(
        lines_by_label.values(),
        labels,
        loc="outside lower center",
        ncols=len(panels) + 2,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _list_curve_panels(analysis: MrmcAnalysis) -> list[_CurvePanel]:
    panels = []
    if analysis.reader_arrays.dataset.marks is not None:
        cases = "Normal cases" if has_enough_normal_cases(analysis.reader_arrays) else "Cases"
        title = analysis.results["figure_of_merit"]
        x_label = f"{cases} with a false mark"
        panels += [
            _CurvePanel(title, x_label, "Weighted lesion sensitivity", _compute_wafroc_curve),
            _CurvePanel(
                "FROC", "False positives a scan", "Lesion sensitivity", _compute_froc_curve
            ),
        ]
    if "auc" in analysis.results["measures"]:
        panels.append(
            _CurvePanel("ROC", "1 \N{MINUS SIGN} specificity", "Sensitivity", _compute_roc_curve)
        )
    return panels


def _draw_curve_panel(axes: Axes, panel: _CurvePanel, analysis: MrmcAnalysis) -> dict[str, Line2D]:
    """Draw one panel and return its legend entries."""
    arrays = analysis.reader_arrays
    lines_by_label = {}
    max_x = 0.0
    for arm_index, arm in enumerate(arrays.dataset.arms):
        color = _get_arm_color(arm_index)
        curves = []
        for reader_index in range(len(arrays.dataset.readers)):
            if curve := panel.compute_curve(arrays, (arm_index, reader_index)):
                axes.plot(*_downsample_curve(curve), color=color, lw=0.6, alpha=0.3)
                max_x = max(max_x, curve[0][-1])
                curves.append(curve)
        if curves:
            line_style = LINE_STYLES[arm_index // len(SERIES_COLORS)]
            (line,) = axes.plot(*_average_curves(curves), line_style, color=color, lw=2)
            lines_by_label[format_arm_label(arm)] = line
    if analysis.model_arrays and (curve := panel.compute_curve(analysis.model_arrays, (0, 0))):
        (line,) = axes.plot(*_downsample_curve(curve), "k--", lw=1.3)
        lines_by_label["Model alone"] = line
    x_limit = max(1.05 * max_x, 0.1) if panel.compute_curve is _compute_froc_curve else 1
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    axes.set(xlim=(-0.01 * x_limit, x_limit), ylim=(0, 1.01))
    axes.set_box_aspect(1)
    axes.grid(alpha=0.25)
    return lines_by_label


def plot_arm_changes(arms: Sequence[str], metrics: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot a panel for each metric: every reader from arm to arm, and the means with intervals."""
    column_count = min(len(metrics), PANELS_PER_ROW)
    row_count = ceil(len(metrics) / column_count)
    figure = Figure(figsize=(max(3.4 * column_count, 4.2), 3 * row_count), layout="constrained")
    for number, metric in enumerate(metrics, start=1):
        _draw_arm_changes(figure.add_subplot(row_count, column_count, number), arms, metric)
    return figure


def format_arm_label(name: str) -> str:
    """Prefix a numeric arm name with "Arm", so that it is not read as a result."""
    return f"Arm {name}" if name.isdecimal() else name


def _draw_arm_changes(axes: Axes, arms: Sequence[str], metric: Mapping[str, Any]) -> None:
    values = np.array([[cell["value"] for cell in arm] for arm in metric["readers"]], float)
    axes.plot(values, ".-", color="0.65", lw=0.7, ms=4)
    for arm, mean in enumerate(metric["arms"]):
        if mean["interval"]:
            axes.vlines(arm, *mean["interval"], color=_get_arm_color(arm), lw=2, zorder=3)
        if mean["value"] is not None:
            axes.plot(arm, mean["value"], "o", color=_get_arm_color(arm), ms=7)
    if metric["model"] and metric["model"]["value"] is not None:
        axes.plot([-0.5, len(arms) - 0.5], [metric["model"]["value"]] * 2, "k--", lw=1.3)
    width = max(36 // len(arms), 6)
    labels = [fill(format_arm_label(arm), width) for arm in arms]
    axes.set_xticks(range(len(arms)), labels, parse_math=False)
    axes.set(title=metric["name"], xlim=(-0.5, len(arms) - 0.5))
    axes.grid(axis="y", alpha=0.25)


def _compute_roc_curve(arrays: RatingArrays, arm_reader_index: ArmReaderIndex) -> Curve | None:
    ratings = arrays.case_ratings[arm_reader_index]
    is_rated = ~np.isnan(ratings)
    return _compute_normalized_curve(
        ratings[is_rated & ~arrays.is_diseased], ratings[is_rated & arrays.is_diseased]
    )


def _compute_wafroc_curve(arrays: RatingArrays, arm_reader_index: ArmReaderIndex) -> Curve | None:
    is_read = arrays.is_read[arm_reader_index]
    is_lesion_read = is_read[arrays.lesion_case_indices]
    fp_ratings = arrays.max_fp_ratings[arm_reader_index][
        is_read & ~arrays.is_diseased if has_enough_normal_cases(arrays) else is_read
    ]
    return _compute_normalized_curve(
        fp_ratings,
        arrays.lesion_ratings[arm_reader_index][is_lesion_read],
        arrays.lesion_weights[is_lesion_read],
    )


def _compute_froc_curve(arrays: RatingArrays, arm_reader_index: ArmReaderIndex) -> Curve | None:
    is_read = arrays.is_read[arm_reader_index]
    lesion_count = is_read[arrays.lesion_case_indices].sum()
    if not lesion_count:
        return None
    arm_index, reader_index = arm_reader_index
    (arms, readers, cases), fp_ratings = arrays.false_positive_marks
    is_selected = (arms == arm_index) & (readers == reader_index) & is_read[cases]
    lesion_ratings = arrays.lesion_ratings[arm_reader_index]
    fp_counts, tp_counts = compute_operating_points(
        fp_ratings[is_selected], lesion_ratings[np.isfinite(lesion_ratings)]
    )
    return fp_counts / is_read.sum(), tp_counts / lesion_count


def _compute_normalized_curve(
    negative_ratings: FloatArray, positive_ratings: FloatArray, weights: FloatArray | None = None
) -> Curve | None:
    if not (len(negative_ratings) and len(positive_ratings)):
        return None
    x, y = compute_operating_points(negative_ratings, positive_ratings, weights)
    return x / x[-1], y / y[-1]


def _average_curves(curves: Sequence[Curve]) -> Curve:
    """Average the curves vertically. A FROC curve is flat after its reader's last mark."""
    x = np.linspace(0, max(curve[0][-1] for curve in curves), CURVE_POINT_COUNT)
    return np.r_[0, x], np.r_[0, np.mean([np.interp(x, *curve) for curve in curves], axis=0)]


def _downsample_curve(curve: Curve) -> Iterator[FloatArray]:
    indices = np.unique(np.linspace(0, len(curve[0]) - 1, CURVE_POINT_COUNT).astype(int))
    return (values[indices] for values in curve)


def _get_arm_color(arm_index: int) -> str:
    return SERIES_COLORS[arm_index % len(SERIES_COLORS)]
