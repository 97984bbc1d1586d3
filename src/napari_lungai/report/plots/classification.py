"""Plots that compare classifiers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.report.palette import BLUE, VERMILION
from napari_lungai.stats.classification.roc import (
    compute_reliability_curve,
    compute_roc_auc,
)
from napari_lungai.stats.figures_of_merit import compute_operating_points

_COST_AXIS_LABELS = {
    "parameters": "Parameters",
    "flops": "FLOPs a nodule",
    "ms": "Milliseconds a nodule",
}


def plot_roc_and_calibration(malignant: BoolArray, scores: Mapping[str, FloatArray]) -> Figure:
    """Plot up to ten ROC curves and, for scores from 0 to 1, their reliability curves."""
    figure = Figure(figsize=(10, 5 + 0.12 * len(scores)), dpi=130, layout="constrained")
    roc_axes, calibration_axes = figure.subplots(1, 2)
    lines = []
    for values in scores.values():
        fp_counts, tp_counts = compute_operating_points(values[~malignant], values[malignant])
        lines += roc_axes.plot(fp_counts / fp_counts[-1], tp_counts / tp_counts[-1], lw=1.3)
        if values.min() >= 0 and values.max() <= 1:
            predicted, observed, counts = compute_reliability_curve(malignant, values)
            color = lines[-1].get_color()
            calibration_axes.plot(predicted, observed, color=color, lw=0.8, alpha=0.6)
            calibration_axes.scatter(predicted, observed, 400 * counts / counts.sum(), color=color)
    _format_square_axes(roc_axes, "1 - specificity", "Sensitivity")
    _format_square_axes(calibration_axes, "Score (a dot's area is its nodules)", "Share malignant")
    labels = [
        f"{name} (AUC {compute_roc_auc(malignant, values):.3f})" for name, values in scores.items()
    ]
    legend = figure.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_performance_against_cost(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot AUC and accuracy against each cost. Models are numbered as in `rows`."""
    figure = Figure(figsize=(10, 6.4), dpi=130, layout="constrained")
    axes_grid = figure.subplots(2, len(_COST_AXIS_LABELS), sharex="col", sharey="row")
    for panels, (metric_key, title) in zip(
        axes_grid, (("auc", "AUC"), ("accuracy", "Accuracy")), strict=True
    ):
        panels[0].set_ylabel(title)
        for axes, cost_key in zip(panels, _COST_AXIS_LABELS, strict=True):
            for number, row in enumerate(rows, 1):
                _draw_model_marker(axes, number, row, cost_key, metric_key)
            axes.set(xscale="log", xlabel=_COST_AXIS_LABELS[cost_key])
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set(major_formatter=EngFormatter(), minor_formatter=NullFormatter())
            axes.label_outer()
            axes.margins(x=0.12)
            axes.grid(alpha=0.3)
    handles, labels = axes_grid[0, 0].get_legend_handles_labels()
    handles_by_label = dict(zip(labels, handles, strict=True))
    figure.legend(
        handles_by_label.values(),
        handles_by_label,
        loc="outside lower center",
        ncols=6,
        frameon=False,
    )
    return figure


def _draw_model_marker(
    axes: Axes, number: int, row: Mapping[str, Any], cost_key: str, metric_key: str
) -> None:
    """Draw a network as a numbered point with its interval, or a baseline as a horizontal line."""
    if row["kind"] == "baseline":
        style = ":" if row["model"] == "diameter" else "--"
        axes.axhline(row[metric_key], color="0.3", ls=style, lw=1, label=row["model"])
        return
    color = {"3d": BLUE, "2d": VERMILION}[row["kind"]]
    is_from_scratch = row["pretraining"] == "none"
    initialization = "not pretrained" if is_from_scratch else "pretrained"
    label = f"{row['kind'].upper()}, {initialization}"
    point = row[cost_key], row[metric_key]
    axes.plot([row[cost_key]] * 2, row[f"{metric_key}_interval"], color=color, lw=0.7, alpha=0.5)
    axes.plot(*point, "o", color=color, mfc="white" if is_from_scratch else color, label=label)
    x_offset, alignment = (-5, "right") if is_from_scratch else (5, "left")
    axes.annotate(
        str(number), point, (x_offset, -3), textcoords="offset points", ha=alignment, size=8
    )


def _format_square_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.plot(np.arange(2), color="0.6", lw=0.8, ls=":")
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    axes.grid(alpha=0.3)
