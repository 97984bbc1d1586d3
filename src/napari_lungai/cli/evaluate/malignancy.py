"""`lungai evaluate malignancy`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from napari_lungai.cli.evaluate.options import CurvePlotOption, prepare_plot_path
from napari_lungai.cli.options import JsonOption, SplitsOption
from napari_lungai.cli.terminal import format_with_interval, print_warning

_METRIC_TITLES = {
    "auc": "AUC",
    "diameter_auc": "AUC of diameter",
    "difference": "difference",
    "accuracy": "accuracy at 0.5",
    "f1": "F1 at 0.5",
    "brier": "Brier score",
}


def run_malignancy_evaluation(
    scores_path: Annotated[
        Path,
        Argument(
            metavar="SCORES",
            help="Results of 'lungai analyze', or: seriesuid, coordX, Y, Z, suspicion.",
        ),
    ],
    reference_path: Annotated[
        Path,
        Option(
            "--reference",
            help="seriesuid, coordX, Y, Z; label (0 or 1) or malignancy (1 to 5); diameter_mm.",
        ),
    ],
    splits: SplitsOption = None,
    plot_path: CurvePlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute AUC, against that of diameter, and calibration, with 95 % intervals by patient."""
    from napari_lungai.evaluation.malignancy import evaluate_malignancy

    prepare_plot_path(plot_path)
    evaluation = evaluate_malignancy(scores_path, reference_path, splits or (), print_warning)
    result = evaluation.to_json()
    if plot_path:
        from napari_lungai.report.plots.classification import plot_roc_and_calibration
        from napari_lungai.report.rendering import write_figure

        figure = plot_roc_and_calibration(
            evaluation.labels.malignant, evaluation.collect_predictors()
        )
        write_figure(plot_path, figure)
    print(json.dumps(result) if as_json else _format_result(result))


def _format_result(result: Mapping[str, Any]) -> str:
    lines = []
    for name, group in {"All": result, **result["groups"]}.items():
        lines.append(f"{name}: {group['nodules']} nodules, {group['malignant']} malignant")
        for key, title in _METRIC_TITLES.items():
            if key not in group:
                continue
            line = f"  {title:16} {format_with_interval(group, key)}"
            if key == "difference":
                line += f", p = {group['p']:.2g}"
            lines.append(line)
    lines.append(
        f"Labelled nodules left out: {result['not_scored']} with no score on them, "
        f"{result['in_other_scans']} in scans that were not scored."
    )
    return "\n".join(lines)
