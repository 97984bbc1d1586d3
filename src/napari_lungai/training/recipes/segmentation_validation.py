"""A paired comparison of a new segmentation ensemble with the bundled one on held-out patients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_lungai.core.mask import Mask
from napari_lungai.core.progress import Progress
from napari_lungai.core.scan import Scan
from napari_lungai.models.inference import InferenceRunner
from napari_lungai.pipeline.stages.nodule_segmentation import DEFAULT_DIAMETER_MM, segment_nodule
from napari_lungai.stats.clustered import BootstrapEstimate, ClusteredSample
from napari_lungai.stats.segmentation.overlap import compute_overlap_metrics
from napari_lungai.training.data.segmentation_examples import SegmentationExample

SIGNIFICANCE_LEVEL = 0.05
MIN_PATIENT_COUNT = 6
"""With fewer patients, the permutation test cannot reach `SIGNIFICANCE_LEVEL`."""


@dataclass(frozen=True)
class DiceComparison:
    """The mean Dice of both ensembles, and the test of their difference (new minus bundled)."""

    nodule_count: int
    patient_count: int
    new_dice: BootstrapEstimate
    bundled_dice: BootstrapEstimate
    difference: BootstrapEstimate
    p_value: float

    @property
    def conclusion(self) -> str:
        if self.patient_count < MIN_PATIENT_COUNT:
            return f"It takes {MIN_PATIENT_COUNT} held-out patients to tell which model is better."
        if self.p_value >= SIGNIFICANCE_LEVEL:
            return "The new model is not shown to beat the shipped one."
        if (self.difference.value or 0) > 0:
            return "The new model beats the shipped one."
        return "The new model is worse than the shipped one."

    def __str__(self) -> str:
        return (
            f"Mean Dice on {self.nodule_count} nodules of {self.patient_count} held-out patients:\n"
            f"  new         {self.new_dice.to_text()}\n"
            f"  shipped     {self.bundled_dice.to_text()}\n"
            f"  difference  {self.difference.to_text()}, p = {self.p_value:.2g}\n{self.conclusion}"
        )


def compare_with_bundled_model(
    new_ensemble: InferenceRunner,
    bundled_ensemble: InferenceRunner,
    validation_examples: Sequence[SegmentationExample],
    progress: Progress,
) -> DiceComparison:
    """Segment each nodule from its center with both ensembles, as the pipeline would."""
    new_dice = np.empty(len(validation_examples))
    bundled_dice = np.empty(len(validation_examples))
    for index, example in enumerate(validation_examples):
        progress("Comparing with the shipped model", index / len(validation_examples))
        new_dice[index] = _compute_dice(example, new_ensemble)
        bundled_dice[index] = _compute_dice(example, bundled_ensemble)
    patient_ids = [example.patient_id for example in validation_examples]
    difference = ClusteredSample(new_dice - bundled_dice, patient_ids)
    return DiceComparison(
        nodule_count=len(validation_examples),
        patient_count=len(set(patient_ids)),
        new_dice=ClusteredSample(new_dice, patient_ids).estimate_mean(),
        bundled_dice=ClusteredSample(bundled_dice, patient_ids).estimate_mean(),
        difference=difference.estimate_mean(),
        p_value=difference.compute_permutation_p_value(),
    )


def _compute_dice(example: SegmentationExample, ensemble: InferenceRunner) -> float:
    geometry = example.volume.geometry
    hu = example.volume.quantized_hu.astype(np.int16) * 8 - 1024
    scan = Scan(example.patient_id, hu, geometry, geometry)
    center_lps_mm = geometry.to_lps_mm(example.center_zyx)
    segmentation = segment_nodule(scan, center_lps_mm, DEFAULT_DIAMETER_MM, ensemble)
    reference_mask = Mask.from_voxels(example.consensus_mask, geometry)
    return compute_overlap_metrics(reference_mask, [segmentation.mask]).dice
