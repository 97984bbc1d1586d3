"""`lungai evaluate segmentation`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_lungai.cli.evaluate.options import prepare_plot_path
from napari_lungai.cli.options import JsonOption
from napari_lungai.cli.terminal import show_progress_bar
from napari_lungai.core.errors import InvalidArgumentError


def run_segmentation_evaluation(
    masks_directory: Annotated[
        Path,
        Argument(metavar="MASKS", help="A directory of masks, or the --out of 'lungai analyze'."),
    ],
    reference_directory: Annotated[
        Path, Option("--reference", help="A directory of reference masks, under the same names.")
    ],
    other_directories: Annotated[
        list[Path] | None,
        Option("--versus", help="Another system's masks, for paired tests. Repeatable."),
    ] = None,
    metadata_path: Annotated[
        Path | None,
        Option("--nodules", help="A table of seriesuid, with any of type, diameter_mm, scan_uid."),
    ] = None,
    reader_bits: Annotated[
        bool,
        Option("--reader-bits", help="Bits 0 to 3 of the reference are readers; two must agree."),
    ] = False,
    plot_path: Annotated[
        Path | None, Option("--plot", help="Bland-Altman plot (.png, .svg, .pdf).")
    ] = None,
    csv_path: Annotated[
        Path | None, Option("--rows", help="Write each nodule's metrics here (.csv).")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compute Dice, surface distances and volume agreement, with 95 % intervals by scan."""
    from napari_lungai.evaluation.segmentation import evaluate_mask_directories
    from napari_lungai.report.segmentation_text import format_segmentation_evaluation

    prepare_plot_path(plot_path)
    if csv_path and metadata_path and csv_path.resolve() == metadata_path.resolve():
        raise InvalidArgumentError(
            f"--rows would overwrite {metadata_path.name}; choose another name."
        )
    mask_directories = [masks_directory, *(other_directories or ())]
    with show_progress_bar() as progress:
        evaluation = evaluate_mask_directories(
            mask_directories, reference_directory, metadata_path, reader_bits, progress
        )
    if plot_path:
        from napari_lungai.report.plots.segmentation import plot_bland_altman
        from napari_lungai.report.rendering import write_figure

        system = str(masks_directory)
        figure = plot_bland_altman(
            evaluation.overlaps_by_system[system], evaluation.metrics[system]["all"]
        )
        write_figure(plot_path, figure)
    if csv_path:
        evaluation.write_csv(csv_path)
    if as_json:
        print(json.dumps(evaluation.to_json()))
    else:
        print(format_segmentation_evaluation(evaluation))
