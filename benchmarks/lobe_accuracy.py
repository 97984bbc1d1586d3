"""Accuracy of the lobes against public labels, by the method in docs/lobes.md. Prints Markdown."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from napari_lungai import open_scan
from napari_lungai.core.geometry import reorient_volume
from napari_lungai.core.lobes.regions import LobeLabel
from napari_lungai.core.lobes.segmentation import segment_lobes
from napari_lungai.io.volumes.volume_files import read_volume

POINT_COUNT = 20_000
REFERENCE_REGIONS = {
    4: LobeLabel.RIGHT_UPPER_LOBE,
    5: LobeLabel.RIGHT_MIDDLE_LOBE,
    6: LobeLabel.RIGHT_LOWER_LOBE,
    7: LobeLabel.LEFT_UPPER_LOBE,
    8: LobeLabel.LEFT_LOWER_LOBE,
}
"""The label values of Tang, Zhang and Xie, ISBI 2019."""


def main(
    data: Annotated[Path, typer.Option(help="Holds sources.csv and lobes/<patient_id>.nrrd.")],
    scans: Annotated[Path, typer.Option(help="Holds a DICOM directory for each series UID.")],
) -> None:
    """Print a Markdown table of the lobe segmentation's accuracy on each labelled scan."""
    series_uids = pd.read_csv(data / "sources.csv", index_col="patient_id")["seriesuid"]
    dice_headers = [f"Dice, {region.display_name.lower()}" for region in REFERENCE_REGIONS.values()]
    headers = ["Scan", "Points correct", "Label map correct", *dice_headers, "CPU time"]
    print("|", " | ".join(headers), "|")
    print("| --- " * len(headers) + "|")
    for label_path in sorted((data / "lobes").glob("*.nrrd")):
        cells = score_scan(scans / series_uids[label_path.stem], label_path)
        print("|", " | ".join([label_path.stem, *cells]), "|")


def score_scan(scan_path: Path, label_path: Path) -> list[str]:
    """Return one row's figures, formatted."""
    scan = open_scan(scan_path)
    start_time = time.process_time()
    segmentation = segment_lobes(scan)
    cpu_seconds = time.process_time() - start_time

    labels, geometry = reorient_volume(*read_volume(label_path))
    expected = np.zeros(labels.shape, np.uint8)
    for value, region in REFERENCE_REGIONS.items():
        expected[labels == value] = region
    actual = segmentation.resample_lobes(geometry)
    map_accuracy = np.mean(actual[expected > 0] == expected[expected > 0])
    dice_scores = []
    for region in REFERENCE_REGIONS.values():
        actual_mask = actual == region
        expected_mask = expected == region
        overlap_count = np.count_nonzero(actual_mask & expected_mask)
        dice_scores.append(2 * overlap_count / (actual_mask.sum() + expected_mask.sum()))

    flat_indices = np.random.default_rng(0).choice(np.flatnonzero(expected), POINT_COUNT)
    points_lps_mm = geometry.to_lps_mm(np.transpose(np.unravel_index(flat_indices, labels.shape)))
    located = [LobeLabel.from_parts(*segmentation.locate_point(point)) for point in points_lps_mm]
    point_accuracy = np.mean(located == expected.ravel()[flat_indices])
    return [
        f"{100 * point_accuracy:.1f} %",
        f"{100 * map_accuracy:.1f} %",
        *(f"{score:.3f}" for score in dice_scores),
        f"{cpu_seconds:.2f} s",
    ]


if __name__ == "__main__":
    typer.run(main)
