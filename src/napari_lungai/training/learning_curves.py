"""Learning curves as a CSV table and a plot, rewritten at every checkpoint."""

from pathlib import Path

from matplotlib.figure import Figure

from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.io.tables.table import write_table

CurvePoint = dict[str, float]
"""`step`, `loss` and any validation metrics, in that order."""


def write_learning_curves(points: list[CurvePoint], directory: Path, name: str) -> None:
    """Write `<name>.curves.csv` and `<name>.curves.png`, with one panel per metric."""
    columns = list(points[0])
    rows = [list(point.values()) for point in points]
    write_table(directory / f"{name}.curves.csv", columns, rows)

    metrics = columns[1:]
    steps = [point["step"] for point in points]
    figure = Figure(figsize=(4.5 * len(metrics), 3.4), dpi=110, layout="constrained")
    figure.suptitle(name)
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        axes.plot(steps, [point[metric] for point in points], ".-")
        axes.set(xlabel="step", ylabel=metric.replace("_", " "))
        axes.grid(alpha=0.3)
    with write_atomically(directory / f"{name}.curves.png") as partial_path:
        figure.savefig(partial_path)
