"""Training the suspicion ensemble on the readers' ratings, with out-of-fold calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.mask import Mask
from napari_lungai.core.progress import Progress
from napari_lungai.io.scan_loader import open_scan
from napari_lungai.io.tables.table import write_table
from napari_lungai.models.inputs.nodule_patch import NodulePatch
from napari_lungai.models.inputs.radiomics import compute_radiomics
from napari_lungai.models.model_set import load_models
from napari_lungai.models.networks.suspicion import (
    RATING_NAMES,
    SUSPICION_MEMBER_COUNT,
    SuspicionEnsemble,
    SuspicionMemberNet,
    build_flipped_inputs,
    sample_orthogonal_views,
    to_lidc_scales,
)
from napari_lungai.models.registry import BUNDLED_WEIGHTS_DIRECTORY
from napari_lungai.pipeline.analysis import analyze
from napari_lungai.stats.classification.platt_scaling import fit_platt_scaling
from napari_lungai.training.data.augmentation import draw_random_pose, simulate_acquisition
from napari_lungai.training.data.dataset import DatasetPaths, LabelledVolume, NoduleDataset
from napari_lungai.training.trainer import BatchLoss, ForwardFunction, TrainingRun, fit_network

DEFAULT_STEP_COUNT = 2_000
"""Steps per ensemble member."""
BATCH_SIZE = 32
SPLITS = ("train", "val")
SUSPICION_BY_RATING = {1: 0.0, 2: 0.1, 3: 0.5, 4: 0.9, 5: 1.0}
RADIOMICS_AUGMENTATION_COUNT = 8
"""Radiomics cost more than a training step, so this many augmentations are precomputed."""
RATING_LOSS_WEIGHT = 0.3
"""Of each of `RATING_NAMES`, relative to suspicion."""
OUT_OF_FOLD_FILE_NAME = "suspicion.out-of-fold.csv"
_LIDC_CALCIFICATION_ABSENT = 6


@dataclass(frozen=True, eq=False)
class SuspicionExamples:
    """Nodule cubes with the pipeline's own masks. `nodules` has one row per cube."""

    nodules: pd.DataFrame
    ratings: pd.DataFrame
    """One row per nodule and reader."""
    cubes: Sequence[LabelledVolume]
    masks: Sequence[Mask]

    @classmethod
    def from_dataset(
        cls, dataset_paths: DatasetPaths, run: TrainingRun, progress: Progress
    ) -> "SuspicionExamples":
        """Load `SPLITS` and segment each nodule, with any weights in the run's output directory."""
        datasets = [NoduleDataset(dataset_paths, split) for split in SPLITS]
        nodules = pd.concat([dataset.nodules for dataset in datasets], ignore_index=True)
        scan_count = nodules.scan_uid.nunique()
        if scan_count < SUSPICION_MEMBER_COUNT:
            raise Refusal(
                f"Suspicion is trained in {SUSPICION_MEMBER_COUNT} folds, but the data has "
                f"{scan_count} scans; give at least {SUSPICION_MEMBER_COUNT} patients."
            )
        cubes = [cube for dataset in datasets for cube in dataset.cubes]
        has_own_weights = any(run.output_directory.glob("*.safetensors"))
        weights_directory = run.output_directory if has_own_weights else BUNDLED_WEIGHTS_DIRECTORY
        models = load_models(weights_directory, str(run.device))
        masks = []
        for index, (name, cube) in enumerate(zip(nodules.seriesuid, cubes, strict=True)):
            progress("Segmenting the nodules", index / len(cubes))
            scan = open_scan(dataset_paths.data_directory / "nodules/images" / f"{name}.nii.gz")
            center_lps_mm = cube.volume.geometry.to_lps_mm(cube.nodules[0, :3])
            masks.append(analyze(scan, models, at_lps_mm=center_lps_mm).findings[0].mask)
        return cls(nodules, pd.concat([dataset.ratings for dataset in datasets]), cubes, masks)

    @cached_property
    def patches(self) -> list[NodulePatch]:
        return [
            NodulePatch.from_volume(cube.volume, mask)
            for cube, mask in zip(self.cubes, self.masks, strict=True)
        ]

    @cached_property
    def fold_indices(self) -> NDArray[np.intp]:
        """Each nodule's fold, grouped by `patient_id`, or by scan if there is no such column."""
        scan_uids = self.nodules.scan_uid
        group_keys = scan_uids.groupby(self.nodules.get("patient_id", scan_uids)).transform("min")
        group_indices, _ = pd.factorize(group_keys, sort=True)
        return np.asarray(group_indices % SUSPICION_MEMBER_COUNT)

    def compute_targets(self, statistic: str) -> FloatArray:
        """Return the readers' "mean" or "median" from 0 to 1, shape (nodules, OUTPUT_COUNT)."""
        ratings = self.ratings
        scaled = (ratings[list(RATING_NAMES)] - 1) / 4
        scaled["calcification"] = ratings.calcification < _LIDC_CALCIFICATION_ABSENT
        scaled.insert(0, "suspicion", ratings.malignancy.map(SUSPICION_BY_RATING))
        by_nodule = scaled.astype(float).groupby(ratings.seriesuid.to_numpy()).agg(statistic)
        return np.array(by_nodule.loc[self.nodules.seriesuid], dtype=float)

    def augment_patch(self, index: int, rng: Generator) -> tuple[NodulePatch, FloatArray]:
        """Return patch `index` with a simulated acquisition and a perturbed mask, and a pose."""
        patch = self.patches[index]
        shift_zyx = rng.normal(0, 0.5, 3)
        blur_sigma_zyx = rng.uniform(0, [0.8, 0.5, 0.5])
        blurred_mask = ndimage.gaussian_filter(patch.soft_mask.numpy(), blur_sigma_zyx)
        # Windowing the blurred mask erodes or dilates it.
        lower = rng.uniform(0, 0.35)
        upper = rng.uniform(0.65, 1)
        soft_mask = ((blurred_mask / blurred_mask.max() - lower) / (upper - lower)).clip(0, 1)
        augmented = NodulePatch(
            image=simulate_acquisition(self.cubes[index], rng, max_thickness_mm=3.0),
            image_center_zyx=patch.image_center_zyx + shift_zyx,
            soft_mask=torch.from_numpy(soft_mask),
            mask_center_zyx=patch.mask_center_zyx + shift_zyx + rng.normal(0, 0.15, 3),
            diameter_mm=patch.diameter_mm * rng.lognormal(0, 0.06),
        )
        return augmented, draw_random_pose(rng, max_zoom=1.05, free_rotation_probability=0.15)

    @cached_property
    def augmented_radiomics(self) -> Tensor:
        """Shape (nodules, RADIOMICS_AUGMENTATION_COUNT, features)."""
        rng = np.random.default_rng(0)
        features = [
            compute_radiomics(*self.augment_patch(index, rng))
            for index in range(len(self.cubes))
            for _ in range(RADIOMICS_AUGMENTATION_COUNT)
        ]
        return torch.stack(features).reshape(len(self.cubes), RADIOMICS_AUGMENTATION_COUNT, -1)


def train_suspicion(
    network: SuspicionEnsemble, dataset_paths: DatasetPaths, run: TrainingRun, progress: Progress
) -> None:
    """Train and calibrate `network` in place on the dataset's train and val splits."""
    examples = SuspicionExamples.from_dataset(dataset_paths, run, progress)
    fit_suspicion_ensemble(network, examples, run, progress)


def fit_suspicion_ensemble(
    network: SuspicionEnsemble, examples: SuspicionExamples, run: TrainingRun, progress: Progress
) -> None:
    """Train each member on all folds but its own, then calibrate on the out-of-fold logits."""
    logits = np.empty_like(examples.compute_targets("mean"))
    runs = [replace(run, name=f"{run.name}-{fold + 1}") for fold in range(SUSPICION_MEMBER_COUNT)]
    for fold, member in enumerate(network.members):
        assert isinstance(member, SuspicionMemberNet)
        training_rows = np.flatnonzero(examples.fold_indices != fold)
        radiomics = examples.augmented_radiomics[training_rows].flatten(0, 1)
        member.mean = radiomics.mean(0)
        member.spread = radiomics.std(0) + 1e-3
        fit_network(member, build_suspicion_loss(examples, training_rows), runs[fold], progress)
        member.cpu().eval()
        for row in np.flatnonzero(examples.fold_indices == fold):
            logits[row] = _predict_logits(member, examples.patches[row])
    slope, intercept = _fit_platt_scaling(logits, examples.compute_targets("median")).T
    network.slope = torch.tensor(slope).float()
    network.intercept = torch.tensor(intercept).float()
    scores = expit(logits * slope + intercept)
    _write_out_of_fold_scores(run.output_directory / OUT_OF_FOLD_FILE_NAME, examples, scores)
    for member_run in runs:
        member_run.checkpoint_path.unlink(missing_ok=True)


def build_suspicion_loss(examples: SuspicionExamples, rows: NDArray[np.intp]) -> BatchLoss:
    """Return a loss on `rows` that supervises each head separately, so both work on their own."""
    targets = torch.tensor(examples.compute_targets("mean")).float()[:, None].expand(-1, 2, -1)
    weights = torch.tensor([1.0] + [RATING_LOSS_WEIGHT] * len(RATING_NAMES))

    def compute_loss(member: ForwardFunction, rng: Generator) -> Tensor:
        batch_rows = rng.choice(rows, BATCH_SIZE)
        views = [sample_orthogonal_views(*examples.augment_patch(row, rng)) for row in batch_rows]
        augmentation_indices = rng.integers(RADIOMICS_AUGMENTATION_COUNT, size=BATCH_SIZE)
        radiomics = examples.augmented_radiomics[batch_rows, augmentation_indices]
        logits = member(torch.stack(views), radiomics)
        return binary_cross_entropy_with_logits(logits, targets[batch_rows], weights) * len(weights)

    return compute_loss


@torch.inference_mode()
def _predict_logits(member: SuspicionMemberNet, patch: NodulePatch) -> FloatArray:
    """Return one logit per output, averaged over test-time flips and the two heads."""
    return np.asarray(member(*build_flipped_inputs(patch)).mean((0, 1)))


def _fit_platt_scaling(logits: FloatArray, medians: FloatArray) -> FloatArray:
    """Return each output's slope and intercept, shape (OUTPUT_COUNT, 2).

    Suspicion is fitted to whether the median rating is above or below 3, without the nodules
    rated 3. The other outputs are fitted to their median.
    """
    is_determinate = medians[:, 0] != SUSPICION_BY_RATING[3]
    is_suspicious = medians[is_determinate, 0] > SUSPICION_BY_RATING[3]
    suspicion_line = fit_platt_scaling(logits[is_determinate, 0], is_suspicious)
    return np.array([suspicion_line, *map(fit_platt_scaling, logits.T[1:], medians.T[1:])])


def _write_out_of_fold_scores(path: Path, examples: SuspicionExamples, scores: FloatArray) -> None:
    diameters_mm = [mask.diameter_mm for mask in examples.masks]
    values = np.column_stack([diameters_mm, to_lidc_scales(scores)]).round(5).tolist()
    rows = ((name, *row) for name, row in zip(examples.nodules.seriesuid, values, strict=True))
    write_table(path, ("seriesuid", "outline_diameter_mm", "suspicion", *RATING_NAMES), rows)
