"""Segmentation accuracy on one split, by the method in docs/outlines.md. Prints Markdown."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from numpy.random import Generator
from scipy import ndimage

from napari_lungai import Scan, analyze, load_models, open_scan
from napari_lungai.core.findings import Finding, build_label_image
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.mask import Mask
from napari_lungai.io.tables.luna16 import POSITION_COLUMNS
from napari_lungai.io.volumes.mask_files import count_reader_votes, read_label_image
from napari_lungai.models.model_set import ModelSet
from napari_lungai.models.networks.segmentation import CONSENSUS_VOTE_COUNT
from napari_lungai.pipeline.editing.click_segmentation import predict_logit_map
from napari_lungai.stats.clustered import ClusteredSample
from napari_lungai.stats.segmentation.overlap import compute_overlap_metrics
from napari_lungai.training.data.dataset import DatasetPaths, NoduleDataset

CLICK_COUNT = 3
READER_BITS = (1, 2, 4, 8)
CLICK_OFFSET_MM = 2.0


def main(
    split: str,
    data: Annotated[Path, typer.Option(help="As for lungai train.")],
    models: Path | None = None,
) -> None:
    """Print Dice, volume error, repeatability, click gains and range coverage for `split`."""
    model_set = load_models(models)
    rng = np.random.default_rng(0)
    nodules = NoduleDataset(DatasetPaths(data), split).nodules
    cases = [
        NoduleSegmentationCase(data / "nodules", row, model_set) for _, row in nodules.iterrows()
    ]
    table = nodules.join(pd.DataFrame([case.compute_metrics(rng) for case in cases]))
    worst = table.nsmallest(round(len(table) / 5), "dice")
    dice_after_clicks = [cases[row].compute_dice_after_clicks() for row in worst.index]
    dice_gains = pd.DataFrame(dice_after_clicks, worst.index).sub(worst.dice, axis=0)

    def print_row(name: str, values: pd.Series, median: bool = False, digits: int = 3) -> None:
        sample = ClusteredSample(values, table.scan_uid[values.index])
        estimate = sample.estimate_median() if median else sample.estimate_mean()
        print(f"| {name} | {values.count()} | {estimate.to_text(digits)} |")

    print_median = partial(print_row, median=True, digits=1)
    print("| figure | n | value |\n| --- | --- | --- |")
    print_row("mean Dice", table.dice)
    print_row("the same, under 6 mm", table.dice[table.diameter_mm < 6])
    print_row("the model against the other readers", table.model_dice)
    print_row("the reader left out against them", table.reader_dice)
    print_row("the model less that reader", table.model_dice - table.reader_dice)
    print_median("median volume error, %", table.error_percent)
    print_median("the same for the reader left out, %", table.reader_error_percent)
    print_median("median change in volume when the click moves 2 mm, %", table.change_percent)
    print_row(
        "share of nodules in which it is over 10 %", table.change_percent.gt(10).astype(float)
    )
    print_row("Dice of the worst fifth", worst.dice)
    for click_index in dice_gains:
        print_row(f"its gain after click {click_index + 1}", dice_gains[click_index])
    print_row("share of consensus volumes within the range", table.is_covered)
    print_median("median width of the range, % of the volume", table.range_percent, digits=0)
    widest = table.nlargest(len(worst), "range_percent")
    print_row("Dice of the fifth with the widest ranges", widest.dice)
    print_row("Dice of the rest", table.dice.drop(widest.index))


class NoduleSegmentationCase:
    """One nodule, segmented from a click on the readers' center."""

    def __init__(self, directory: Path, row: pd.Series, models: ModelSet) -> None:
        file_name = f"{row.seriesuid}.nii.gz"
        self.models = models
        self.scan: Scan = open_scan(directory / "images" / file_name)
        self.reader_bits, self.geometry = read_label_image(directory / "outlines" / file_name)
        self.consensus_voxels = count_reader_votes(self.reader_bits) >= CONSENSUS_VOTE_COUNT
        self.consensus_mask = Mask.from_voxels(self.consensus_voxels, self.geometry)
        self.center_lps_mm = row[list(POSITION_COLUMNS)].to_numpy(float)
        self.finding = self.segment_at(self.center_lps_mm)

    def segment_at(self, point_lps_mm: FloatArray) -> Finding:
        return analyze(self.scan, self.models, at_lps_mm=[point_lps_mm]).findings[0]

    def compute_metrics(self, rng: Generator) -> dict[str, float]:
        mask = self.finding.mask
        direction = rng.normal(size=3)
        offset_mm = CLICK_OFFSET_MM * direction / np.linalg.norm(direction)
        shifted_mask = self.segment_at(self.center_lps_mm + offset_mm).mask
        lower_mm3, upper_mm3 = self.finding.volume_range_mm3
        overlap = compute_overlap_metrics(self.consensus_mask, [mask])
        return {
            "dice": overlap.dice,
            "error_percent": overlap.volume_error_percent,
            "change_percent": 100 * abs(shifted_mask.volume_mm3 / mask.volume_mm3 - 1),
            "is_covered": float(lower_mm3 <= self.consensus_mask.volume_mm3 <= upper_mm3),
            "range_percent": 100 * (upper_mm3 - lower_mm3) / mask.volume_mm3,
            **self.compare_with_other_readers(),
        }

    def compare_with_other_readers(self) -> pd.Series:
        """Score the model and each reader against the consensus of the remaining readers."""
        rows = []
        for bit in READER_BITS:
            reader_voxels = (self.reader_bits & bit) > 0
            other_votes = count_reader_votes(self.reader_bits & (sum(READER_BITS) - bit))
            reference_voxels = other_votes >= CONSENSUS_VOTE_COUNT
            if reader_voxels.any() and reference_voxels.any():
                reference_mask = Mask.from_voxels(reference_voxels, self.geometry)
                reader_mask = Mask.from_voxels(reader_voxels, self.geometry)
                reader = compute_overlap_metrics(reference_mask, [reader_mask])
                model = compute_overlap_metrics(reference_mask, [self.finding.mask])
                rows.append((model.dice, reader.dice, reader.volume_error_percent))
        columns = ["model_dice", "reader_dice", "reader_error_percent"]
        return pd.DataFrame(rows, columns=columns).mean()

    def compute_dice_after_clicks(self) -> list[float]:
        """Return the Dice after each click on the voxel that lies deepest inside an error."""
        initial_mask = self.finding.mask
        mask = initial_mask
        include_lps_mm: list[FloatArray] = []
        exclude_lps_mm: list[FloatArray] = []
        dice_scores = []
        for _ in range(CLICK_COUNT):
            predicted = build_label_image([replace(self.finding, mask=mask)], self.geometry) > 0
            false_negatives = self.consensus_voxels & ~predicted
            false_positives = predicted & ~self.consensus_voxels
            errors = np.stack([false_negatives, false_positives])
            depths = np.stack([ndimage.distance_transform_edt(error) for error in errors])
            # Depths tie in a thin error; the voxel with the most error around it is chosen.
            depths += errors * ndimage.gaussian_filter(errors * 0.1, (0, 1, 1, 1))
            is_false_positive, *index_zyx = np.unravel_index(depths.argmax(), depths.shape)
            clicks = exclude_lps_mm if is_false_positive else include_lps_mm
            clicks.append(self.geometry.to_lps_mm(index_zyx))
            mask = predict_logit_map(
                self.scan,
                initial_mask.center_lps_mm,
                initial_mask.diameter_mm,
                self.models,
                include_lps_mm,
                exclude_lps_mm,
            ).to_mask()
            dice_scores.append(compute_overlap_metrics(self.consensus_mask, [mask]).dice)
        return dice_scores


if __name__ == "__main__":
    typer.run(main)
