"""Fitting the probabilities and false-positive rates on held-out patients."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import theilslopes

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.models.calibration import CALIBRATED_NETWORKS, Calibration
from napari_lungai.models.model_set import ModelSet, load_models
from napari_lungai.models.registry import get_weights_path
from napari_lungai.pipeline.stages.candidate_detection import (
    propose_candidates,
    stack_centers_lps_mm,
)
from napari_lungai.pipeline.stages.false_positive_reduction import compute_nodule_logits
from napari_lungai.stats.classification.platt_scaling import fit_logistic_regression
from napari_lungai.training.data.dataset import (
    DatasetPaths,
    LabelledVolume,
    NoduleDataset,
)
from napari_lungai.training.data.folds import Fold, list_trained_folds

NODULES_PER_SCAN = 1186 / 888
"""LUNA16's prevalence, which the probabilities assume."""

MAX_FITTED_FP_PER_SCAN = 12


def fit_calibration(
    dataset_paths: DatasetPaths,
    output_directory: Path,
    device: str = "auto",
    progress: Progress = NO_PROGRESS,
) -> Path:
    """Calibrate the networks in `output_directory`, with the bundled ones for any that it lacks.

    The nodules are the `val` cubes. The false positives are those in the `val` scans, and those of
    each trained fold's networks in the scans that the fold holds out.
    """
    models = load_models(output_directory, device)
    if models.retinanet is not None:
        raise Refusal("MONAI's bundle cannot be calibrated here; give a folder of 'lungai train'.")
    dataset = NoduleDataset(dataset_paths, "val")
    train_data = NoduleDataset(dataset_paths, "train")
    sources = [(dataset, models)] + [
        (fold.select_held_out_data(train_data), _load_fold_models(fold, device))
        for fold in list_trained_folds(output_directory)
    ]
    scans = [(scan, scan_models) for source, scan_models in sources for scan in source.scans]
    nodule_scores: list[float] = []
    false_scores: list[float] = []
    for index, (scan, scan_models) in enumerate(scans):
        progress("Scoring false positives", index / len(scans))
        false_scores.extend(_score_candidates(scan, scan_models)[1])
    for index, cube in enumerate(dataset.cubes):
        progress("Scoring nodules", index / len(dataset.cubes))
        nodule_scores.extend(_score_candidates(cube, models)[0])
    if len(nodule_scores) < 2 or len(false_scores) < 2:
        raise Refusal(
            f"The val patients give too few hits ({len(nodule_scores)}) or false positives "
            f"({len(false_scores)}); add more of them."
        )
    is_nodule = np.repeat([True, False], [len(nodule_scores), len(false_scores)])
    # Both classes are weighted to their counts in one average scan.
    weights = np.where(is_nodule, NODULES_PER_SCAN / len(dataset.cubes), 1 / len(scans))
    scores = np.array([*nodule_scores, *false_scores])
    return Calibration(
        {name: models.checksums[name] for name in CALIBRATED_NETWORKS},
        list(fit_logistic_regression(scores, is_nodule.astype(float), weights)),
        _fit_log_rate_line(np.array(false_scores), len(scans)),
    ).write_json(output_directory)


def _load_fold_models(fold: Fold, device: str) -> ModelSet:
    """Refuse an incomplete fold: a bundled network may have learnt from the held-out scans."""
    for name in CALIBRATED_NETWORKS:
        if not get_weights_path(name, fold.directory).exists():
            raise Refusal(
                f"{fold.directory} lacks {name}; run 'lungai train {name} --fold {fold.number}', "
                "or delete that directory."
            )
    return load_models(fold.directory, device)


def _fit_log_rate_line(false_scores: FloatArray, scan_count: int) -> list[float]:
    """Return slope and intercept of the log of the false positives a scan above a score.

    The score is the random variable, so it is regressed on the rank and the line is inverted.
    Theil-Sen is used because the highest "false positives" are often unmarked nodules.
    """
    top_scores = np.sort(false_scores)[::-1][: MAX_FITTED_FP_PER_SCAN * scan_count]
    log_rates = np.log((np.arange(len(top_scores)) + 0.5) / scan_count)
    slope, intercept, *_ = theilslopes(top_scores, log_rates, method="joint")
    return [float(1 / slope), float(-intercept / slope)]


def _score_candidates(labelled: LabelledVolume, models: ModelSet) -> tuple[FloatArray, FloatArray]:
    """Return the logits of the best candidate on each nodule, and of those on no mark."""
    volume = replace(labelled.volume)  # a copy, so that its cached float image is freed
    candidates = propose_candidates(volume, labelled.lungs, models.networks["candidates"])
    scores = compute_nodule_logits(volume, candidates, models)
    points_zyx = volume.geometry.to_index_zyx(stack_centers_lps_mm(candidates))
    marks = np.concatenate([labelled.nodules, labelled.excluded])
    is_within = np.linalg.norm(points_zyx[:, None] - marks[:, :3], axis=-1) < marks[:, 3] / 2
    is_hit_by_nodule = is_within.T[: len(labelled.nodules)]
    nodule_scores = [scores[is_hit].max() for is_hit in is_hit_by_nodule if is_hit.any()]
    return np.array(nodule_scores), scores[~is_within.any(1)]
