"""`lungai train paper-comparison`: train the paper's arms and ensembles, and write their masks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import differential_evolution
from torch import nn

from napari_lungai.core.errors import Refusal
from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.models.inference import select_device
from napari_lungai.models.inputs.sampling import build_coordinate_grid, sample_trilinear
from napari_lungai.training.data.dataset import DatasetPaths, NoduleDataset
from napari_lungai.training.data.segmentation_examples import ExamplePatch, SegmentationExample
from napari_lungai.training.data.segmentation_sources import load_split_examples
from napari_lungai.training.recipes.paper_networks import (
    EXPERIMENT_ARMS,
    PAPER_PATCH_SPEC,
    train_arm,
)
from napari_lungai.training.trainer import TrainingRun, build_forward_function

DEFAULT_STEP_COUNT = 1_000
LEARNING_RATE = 4e-3
LABELLED_FRACTION = 0.1
MAX_SMALL_DIAMETER_MM = 6.0
MIN_ENSEMBLE_THRESHOLD = 0.1
MAX_ENSEMBLE_THRESHOLD = 0.9
ARMS_BY_SYSTEM = {
    "all-labels": ("all-labels",),
    "tenth": ("tenth",),
    "mean-teacher": ("mean-teacher",),
    "seed-ensemble": ("mean-teacher", "mean-teacher-2", "mean-teacher-3", "mean-teacher-4"),
    "standard-ensemble": ("standard-1", "standard-2", "standard-3", "standard-4"),
    "ensemble": ("mean-teacher", "recall", "precision", "anchored"),
}
EQUAL_WEIGHT_SYSTEMS = ("standard-ensemble",)

Probabilities = NDArray[np.float32]


@dataclass(frozen=True)
class WeightedEnsemble:
    """A weighted mean of the members' probabilities, and the threshold that binarises it."""

    weights: list[float]
    threshold: float

    @classmethod
    def fit_weights(
        cls,
        member_probabilities: Sequence[Probabilities],
        reference_masks: Sequence[NDArray[np.bool_]],
        has_equal_weights: bool = False,
    ) -> "WeightedEnsemble":
        """Maximise the mean Dice. Each nodule's probabilities have shape (members, z, y, x).

        With `has_equal_weights`, only the threshold is fitted.
        """
        # A voxel at or below the lowest threshold in every member can never be predicted.
        candidate_probabilities = []
        candidate_labels = []
        for probabilities, mask in zip(member_probabilities, reference_masks, strict=True):
            is_candidate = probabilities.max(0) > MIN_ENSEMBLE_THRESHOLD
            candidate_probabilities.append(probabilities[:, is_candidate])
            candidate_labels.append(mask[is_candidate])
        voxel_probabilities = np.hstack(candidate_probabilities)
        voxel_labels = np.hstack(candidate_labels)
        nodule_count = len(reference_masks)
        nodule_indices = np.arange(nodule_count).repeat([len(row) for row in candidate_labels])
        reference_sizes = np.array([mask.sum() for mask in reference_masks])

        def build_ensemble(parameters: FloatArray) -> "WeightedEnsemble":
            weights = parameters[1:] / parameters[1:].sum()
            return cls(weights.tolist(), threshold=float(parameters[0]))

        def compute_negative_dice(parameters: FloatArray) -> float:
            predicted = build_ensemble(parameters).predict_mask(voxel_probabilities)
            overlap_sizes = np.bincount(nodule_indices, predicted & voxel_labels, nodule_count)
            predicted_sizes = np.bincount(nodule_indices, predicted, nodule_count)
            return float(-np.mean(2 * overlap_sizes / (predicted_sizes + reference_sizes)))

        weight_bounds = [(1 if has_equal_weights else 1e-3, 1)] * len(voxel_probabilities)
        bounds = [(MIN_ENSEMBLE_THRESHOLD, MAX_ENSEMBLE_THRESHOLD), *weight_bounds]
        optimum = differential_evolution(
            compute_negative_dice, bounds, maxiter=60, tol=1e-4, polish=False, rng=0
        )
        return build_ensemble(optimum.x)

    def predict_mask(self, member_probabilities: Probabilities) -> NDArray[np.bool_]:
        """Combine probabilities of shape (members, ...) into a mask of shape (...)."""
        return np.tensordot(self.weights, member_probabilities, 1) > self.threshold


def run_paper_comparison(
    dataset_paths: DatasetPaths,
    output_directory: Path,
    step_count: int | None = None,
    device: str = "auto",
    progress: Progress = NO_PROGRESS,
    seed: int = 0,
) -> Path:
    """Train every arm, fit each ensemble on `val`, and only then segment the `test` nodules.

    As in the paper, only nodules under `MAX_SMALL_DIAMETER_MM` take part.
    `seed` determines the initial weights and the batches. The labelled patients stay the same.
    """
    torch_device = select_device(device)
    all_labelled = _load_labelled_examples(dataset_paths, "train", progress)
    validation_examples = _load_labelled_examples(dataset_paths, "val", progress)
    labelled, unlabelled = _split_labelled_fraction(all_labelled)
    output_directory.mkdir(parents=True, exist_ok=True)
    networks: dict[str, nn.Module] = {}
    for arm in EXPERIMENT_ARMS:
        run = TrainingRun(
            name=arm.name,
            output_directory=output_directory,
            step_count=step_count or DEFAULT_STEP_COUNT,
            learning_rate=LEARNING_RATE,
            device=torch_device,
            seed=arm.derive_seed(seed),
            use_muon=True,
            input_signature=f"seed {seed}",
        )
        arm_examples = all_labelled if arm.uses_all_labels else labelled
        anchor = networks[arm.anchor_arm_name] if arm.anchor_arm_name else None
        networks[arm.name] = train_arm(arm, arm_examples, unlabelled, anchor, run, progress)

    ensembles = _fit_ensembles(validation_examples, networks, torch_device)
    _write_ensembles(output_directory / "mixtures.json", ensembles)
    for split in ("val", "test"):
        examples = _load_small_examples(dataset_paths, split, progress)
        for index, (name, example) in enumerate(examples.items()):
            progress(f"Segmenting the {split} nodules", index / len(examples))
            probabilities_by_system = _predict_probabilities(example, networks, torch_device)
            for system, probabilities in probabilities_by_system.items():
                directory = output_directory / split / system
                directory.mkdir(parents=True, exist_ok=True)
                mask = ensembles[system].predict_mask(probabilities).astype(np.uint8)
                write_volume(directory / f"{name}.nii.gz", mask, example.volume.geometry)
    return output_directory


def _load_small_examples(
    dataset_paths: DatasetPaths, split: str, progress: Progress
) -> dict[str, SegmentationExample]:
    """Return the small nodules of `split`, by the name of their cube."""
    names = NoduleDataset(dataset_paths, split).nodules.seriesuid
    examples = load_split_examples(dataset_paths, split, progress)
    return {
        name: example
        for name, example in zip(names, examples, strict=True)
        if example.diameter_mm < MAX_SMALL_DIAMETER_MM
    }


def _load_labelled_examples(
    dataset_paths: DatasetPaths, split: str, progress: Progress
) -> list[SegmentationExample]:
    examples = _load_small_examples(dataset_paths, split, progress).values()
    if labelled := [example for example in examples if example.is_labelled]:
        return labelled
    raise Refusal(
        f"The {split} split has no labelled nodule under {MAX_SMALL_DIAMETER_MM:g} mm; add some."
    )


def _write_ensembles(path: Path, ensembles: Mapping[str, WeightedEnsemble]) -> None:
    record = {
        system: {"weights": ensemble.weights, "threshold": ensemble.threshold}
        for system, ensemble in ensembles.items()
    }
    with write_atomically(path) as partial_path:
        partial_path.write_text(json.dumps(record, indent=1) + "\n")


def _fit_ensembles(
    examples: Sequence[SegmentationExample], networks: Mapping[str, nn.Module], device: torch.device
) -> dict[str, WeightedEnsemble]:
    """Fit each system's weights and threshold. A lone network gets only a threshold."""
    predictions = [_predict_probabilities(example, networks, device) for example in examples]
    reference_masks = [example.consensus_mask for example in examples]
    ensembles = {}
    for system in ARMS_BY_SYSTEM:
        probabilities = [prediction[system] for prediction in predictions]
        ensembles[system] = WeightedEnsemble.fit_weights(
            probabilities, reference_masks, has_equal_weights=system in EQUAL_WEIGHT_SYSTEMS
        )
    return ensembles


def _split_labelled_fraction(
    examples: Sequence[SegmentationExample],
) -> tuple[list[SegmentationExample], list[SegmentationExample]]:
    """Keep the labels of `LABELLED_FRACTION` of the patients, and remove those of the rest."""
    patient_ids = sorted({example.patient_id for example in examples})
    if len(patient_ids) < 2:
        raise Refusal(
            "The comparison needs small nodules of at least two train patients, but the split "
            f"has {len(patient_ids)}; add some."
        )
    labelled_count = max(1, round(LABELLED_FRACTION * len(patient_ids)))
    labelled_ids = set(np.random.default_rng(0).permutation(patient_ids)[:labelled_count])
    labelled = []
    unlabelled = []
    for example in examples:
        if example.patient_id in labelled_ids:
            labelled.append(example)
        else:
            unlabelled.append(replace(example, reader_votes=None))
    return labelled, unlabelled


@torch.no_grad()
def _predict_probabilities(
    example: SegmentationExample, networks: Mapping[str, nn.Module], device: torch.device
) -> dict[str, Probabilities]:
    """Return each system's member probabilities, shape (members, z, y, x) on the example's grid."""
    patch = ExamplePatch.from_example(example, PAPER_PATCH_SPEC)
    volume_index_zyx = build_coordinate_grid(*map(torch.arange, example.volume.quantized_hu.shape))
    patch_index_zyx = (volume_index_zyx - patch.index_zyx[0, 0, 0]) / PAPER_PATCH_SPEC.spacing_mm
    inputs = patch.sample_image()[None, None]
    probabilities_by_arm = {}
    for name, network in networks.items():
        in_patch = build_forward_function(network, device)(inputs)[0, 0].sigmoid()
        probabilities_by_arm[name] = sample_trilinear(in_patch, patch_index_zyx, "zeros").numpy()
    return {
        system: np.stack([probabilities_by_arm[name] for name in arm_names])
        for system, arm_names in ARMS_BY_SYSTEM.items()
    }
