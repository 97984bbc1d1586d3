"""Tumours, and findings outside the lungs, in scans from other hospitals. Prints Markdown."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from harness.analysis_runner import (
    DEFAULT_PROGRAM,
    ProgramOption,
    read_listed_findings,
    run_analysis,
)
from harness.composite_scans import find_lung_points
from scipy.spatial import KDTree

from napari_lungai.core.geometry import reorient_volume
from napari_lungai.core.mask import Mask
from napari_lungai.io.scan_loader import open_scan
from napari_lungai.io.volumes.volume_files import read_volume

MAX_LUNG_DISTANCE_MM = 10.0
"""A finding with no voxel this near the thresholded lungs lies outside them."""


def main(
    splits: list[str],
    data: Annotated[Path, typer.Option(help="The directory with sources.csv and tumours/.")],
    scans: Annotated[Path, typer.Option(help="Whole scans, named by series UID.")],
    work: Annotated[Path, typer.Option(help="A directory for the results.")],
    models: Path | None = None,
    program: ProgramOption = DEFAULT_PROGRAM,
) -> None:
    """Analyse every scan of `splits` with default settings, and print one row for each."""
    sources = pd.read_csv(data / "sources.csv", dtype=str)
    sources = sources[sources.split.isin(splits)]
    results = work / f"results-{program.name}"
    run_analysis(program, [scans / uid for uid in sources.seriesuid], results, models)
    print("| patient | split | listed | outside the lungs | tumour, mm | rank | Dice |")
    print("| --- " * 7 + "|")
    for source in sources.itertuples():
        masks = read_masks(results, source.seriesuid)
        lungs = KDTree(find_lung_points(open_scan(scans / source.seriesuid), min_depth_mm=1))
        outside_count = sum(
            lungs.query(mask.points_lps_mm)[0].min() > MAX_LUNG_DISTANCE_MM for mask in masks
        )
        cells: list[Any] = [source.patient_id, source.split, len(masks), outside_count]
        cells += score_tumour(data / f"tumours/masks/{source.patient_id}.nii.gz", masks)
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def read_masks(results: Path, scan_name: str) -> list[Mask]:
    """Return the masks of the listed findings, in their order."""
    labels, grid = reorient_volume(*read_volume(results / scan_name / "masks.nii.gz"))
    indices_zyx = np.argwhere(labels)
    voxel_labels = labels[tuple(indices_zyx.T)]
    return [
        Mask.from_indices(indices_zyx[voxel_labels == finding["label"]], grid)
        for finding in read_listed_findings(results, scan_name)
    ]


def score_tumour(contour_path: Path, masks: list[Mask]) -> list[str]:
    """Return the tumour's diameter, and the rank and Dice of the mask that overlaps it best."""
    if not contour_path.exists():
        return ["", "", ""]
    voxels, grid = reorient_volume(*read_volume(contour_path))
    tumour = Mask.from_voxels(voxels > 0, grid)
    scores = [
        2 * tumour.count_shared_voxels(mask) / (tumour.voxels.sum() + mask.voxels.sum())
        for mask in masks
    ]
    if not any(scores):
        return [f"{tumour.diameter_mm:.0f}", "not listed", "0"]
    return [f"{tumour.diameter_mm:.0f}", str(np.argmax(scores) + 1), f"{max(scores):.2f}"]


if __name__ == "__main__":
    typer.run(main)
