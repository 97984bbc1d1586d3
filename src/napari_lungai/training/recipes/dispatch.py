"""`lungai train`: one recipe for each network."""

from dataclasses import dataclass
from pathlib import Path

import torch

from napari_lungai.core.errors import Refusal
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.io.scan_loader import open_scan
from napari_lungai.models.inference import select_device
from napari_lungai.models.networks.suspicion import SuspicionEnsemble
from napari_lungai.models.registry import (
    NETWORK_FACTORIES,
    get_bundled_size,
    get_new_weights_path,
    save_network,
)
from napari_lungai.pipeline.analysis import analyze
from napari_lungai.training.anatomy.anatomy_recipe import (
    ChestVolume,
    build_anatomy_loss,
)
from napari_lungai.training.anatomy.training_scans import build_anatomy_channels
from napari_lungai.training.batch_sizes import get_batch_size
from napari_lungai.training.data.dataset import UNANNOTATED_FP_PER_SCAN, DatasetPaths, NoduleDataset
from napari_lungai.training.data.folds import Fold
from napari_lungai.training.detection.loss_selection import build_detection_loss
from napari_lungai.training.losses.lung_box_detection import build_lung_box_loss
from napari_lungai.training.recipes import segmentation, suspicion
from napari_lungai.training.trainer import BatchLoss, TrainingRun, fit_network

DEFAULT_STEP_COUNTS = {
    "anatomy": 3_000,
    "lung-boxes": 2_000,
    "candidates": 8_000,
    "nine-views": 10_000,
    "second-opinion": 10_000,
    "segmentation": segmentation.DEFAULT_STEP_COUNT,
    "suspicion": suspicion.DEFAULT_STEP_COUNT,
}
LEARNING_RATE = 2e-3
PAPER_LEARNING_RATE = 5e-4
MUON_NETWORKS = ("anatomy", "candidates", "nine-views", "second-opinion")
"""At the bundled size, their inner convolutions are optimised by Muon instead of AdamW."""


@dataclass(frozen=True)
class TrainingRecipe:
    """What to train. The defaults are those of the bundled weights."""

    network_name: str
    size_name: str = "small"
    use_imagenet: bool = False
    step_count: int | None = None
    fold_number: int | None = None
    """If given, the network is trained without that fold, for the calibration."""

    def __post_init__(self) -> None:
        name = self.network_name
        if name not in DEFAULT_STEP_COUNTS:
            raise Refusal(
                f"There is no network '{name}'; choose one of {', '.join(DEFAULT_STEP_COUNTS)}."
            )
        size_names = [size for size in ("small", "paper") if size in NETWORK_FACTORIES[name]]
        if self.size_name not in size_names:
            raise Refusal(
                f"{name} has no size '{self.size_name}'; choose {' or '.join(size_names)}."
            )
        if self.use_imagenet and (name, self.size_name) != ("nine-views", "paper"):
            raise Refusal(
                "Only nine-views with --size paper has ImageNet weights; drop --imagenet."
            )


def train_network(
    recipe: TrainingRecipe,
    dataset_paths: DatasetPaths,
    output_directory: Path,
    device: str = "auto",
    progress: Progress = NO_PROGRESS,
) -> Path:
    """Train one network on the `train` patients and return the path of its weights."""
    name = recipe.network_name
    dataset = NoduleDataset(dataset_paths, "train", trusts_unlisted_scans=False)
    if recipe.fold_number:
        fold = Fold(output_directory, recipe.fold_number)
        dataset, output_directory = fold.select_training_data(dataset), fold.directory
    path = get_new_weights_path(name, output_directory)
    if name == "segmentation":
        return segmentation.train_segmentation(
            dataset_paths, output_directory, recipe.step_count, None, device, progress
        )[0]
    size_name = get_bundled_size(name) if recipe.size_name == "small" else recipe.size_name
    run = TrainingRun(
        name,
        output_directory,
        recipe.step_count or DEFAULT_STEP_COUNTS[name],
        PAPER_LEARNING_RATE if size_name == "paper" else LEARNING_RATE,
        select_device(device),
        use_muon=size_name != "paper" and name in MUON_NETWORKS,
    )
    progress("Reading the data")
    torch.manual_seed(0)
    build_network = NETWORK_FACTORIES[name][size_name]
    network = build_network(imagenet=True) if recipe.use_imagenet else build_network()
    output_directory.mkdir(parents=True, exist_ok=True)
    if isinstance(network, SuspicionEnsemble):
        suspicion.train_suspicion(network, dataset_paths, run, progress)
    else:
        fit_network(network, _build_loss(run, dataset, progress), run, progress)
    save_network(network, size_name, path)
    run.checkpoint_path.unlink(missing_ok=True)
    return path


def _build_loss(run: TrainingRun, dataset: NoduleDataset, progress: Progress) -> BatchLoss:
    if run.name == "lung-boxes":
        return build_lung_box_loss(dataset)
    if run.name != "anatomy":
        return build_detection_loss(run, dataset, progress)
    volumes = []
    for index, path in enumerate(dataset.scan_paths.values()):
        progress("Labelling the lungs", index / len(dataset.scan_paths))
        scan = open_scan(path)
        findings = analyze(scan, fp_per_scan=UNANNOTATED_FP_PER_SCAN).findings
        volumes.append(ChestVolume(build_anatomy_channels(scan, findings), run.device))
    return build_anatomy_loss(volumes, get_batch_size(run))
