"""`lungai train segmentation`: train each member, then compare with the bundled ensemble."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.models.inference import InferenceRunner, select_device
from napari_lungai.models.model_set import load_models
from napari_lungai.models.networks.segmentation import (
    CONSENSUS_CHANNEL,
    SEGMENTATION_MEMBER_COUNT,
    SegmentationEnsemble,
    SegmentationUNet,
)
from napari_lungai.models.registry import (
    BUNDLED_WEIGHTS_DIRECTORY,
    CPU_INFERENCE_BATCH_SIZES,
    get_new_weights_path,
    read_network,
    save_network,
)
from napari_lungai.training.data.dataset import DatasetPaths
from napari_lungai.training.data.segmentation_examples import ExamplePatch, SegmentationExample
from napari_lungai.training.data.segmentation_sources import (
    ImageMaskPaths,
    SegmentationSplits,
    load_dataset_examples,
    load_directory_examples,
)
from napari_lungai.training.losses.segmentation import (
    build_segmentation_loss,
    build_semi_supervised_loss,
)
from napari_lungai.training.mean_teacher import MeanTeacher
from napari_lungai.training.recipes.segmentation_validation import (
    DiceComparison,
    compare_with_bundled_model,
)
from napari_lungai.training.trainer import ForwardFunction, TrainingRun, fit_network

NETWORK_NAME = "segmentation"
DEFAULT_STEP_COUNT = 7_000
LEARNING_RATE = 3e-3
FINE_TUNING_STEP_COUNT = 1_000
FINE_TUNING_LEARNING_RATE = 3e-4
MAX_VALIDATION_NODULE_COUNT = 48


def train_segmentation(
    source: DatasetPaths | ImageMaskPaths,
    output_directory: Path,
    step_count: int | None = None,
    from_bundled_weights: bool | None = None,
    device: str = "auto",
    progress: Progress = NO_PROGRESS,
) -> tuple[Path, DiceComparison]:
    """Return the path of the new weights, and their comparison on the held-out patients.

    Args:
        source: A dataset, or directories of images and masks.
        output_directory: Receives the weights, the learning curves and the checkpoints.
        step_count: Steps per ensemble member.
        from_bundled_weights: Whether to fine-tune. By default, directories fine-tune the bundled
            weights and a dataset trains from random ones.
        device: A name that `select_device` accepts.
        progress: Receives progress reports and can cancel; the same call then resumes.
    """
    weights_path = get_new_weights_path(NETWORK_NAME, output_directory)
    bundled_models = load_models(None, device)
    torch_device = select_device(device)
    if isinstance(source, ImageMaskPaths):
        examples = load_directory_examples(source, bundled_models, progress)
    else:
        examples = load_dataset_examples(source, progress)
    if from_bundled_weights is None:
        from_bundled_weights = isinstance(source, ImageMaskPaths)
    if from_bundled_weights:
        initial_ensemble = read_network(NETWORK_NAME, BUNDLED_WEIGHTS_DIRECTORY)
        step_count = step_count or FINE_TUNING_STEP_COUNT
        learning_rate = FINE_TUNING_LEARNING_RATE
    else:
        initial_ensemble = None
        step_count = step_count or DEFAULT_STEP_COUNT
        learning_rate = LEARNING_RATE
    input_signature = f"{from_bundled_weights} {examples.fingerprint}"
    runs = [
        TrainingRun(
            name=f"{NETWORK_NAME}-{seed + 1}",
            output_directory=output_directory,
            step_count=step_count,
            learning_rate=learning_rate,
            device=torch_device,
            seed=seed,
            use_muon=True,
            input_signature=input_signature,
        )
        for seed in range(SEGMENTATION_MEMBER_COUNT)
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    ensemble = _train_members(examples, runs, initial_ensemble, progress)
    comparison = compare_with_bundled_model(
        InferenceRunner(ensemble, torch_device, CPU_INFERENCE_BATCH_SIZES[NETWORK_NAME]),
        bundled_models.networks[NETWORK_NAME],
        examples.validation,
        progress,
    )
    with write_atomically(output_directory / f"{NETWORK_NAME}.verdict.txt") as partial_path:
        partial_path.write_text(f"{comparison}\n", encoding="utf-8")
    # The weights are written last, because a run cannot be resumed once they exist.
    save_network(ensemble, "small", weights_path)
    for run in runs:
        run.checkpoint_path.unlink()
    return weights_path, comparison


def _train_members(
    examples: SegmentationSplits,
    runs: list[TrainingRun],
    initial_ensemble: nn.Module | None,
    progress: Progress,
) -> SegmentationEnsemble:
    """Train each member from the same member of `initial_ensemble`, or from random weights."""
    ensemble = SegmentationEnsemble()
    stride = math.ceil(len(examples.validation) / MAX_VALIDATION_NODULE_COUNT)
    validate = partial(_compute_validation_dice, examples.validation[::stride])
    for index, run in enumerate(runs):
        torch.manual_seed(run.seed)
        member: nn.Module = SegmentationUNet()
        if initial_ensemble is not None:
            member.load_state_dict(initial_ensemble.get_submodule(str(index)).state_dict())
        if examples.unlabelled:
            mean_teacher = MeanTeacher(member, run)
            loss = build_semi_supervised_loss(examples.labelled, examples.unlabelled, mean_teacher)
            fit_network(mean_teacher, loss, run, progress, validate)
            member = mean_teacher.teacher
        else:
            fit_network(member, build_segmentation_loss(examples.labelled), run, progress, validate)
        ensemble[index] = member
    return ensemble


@torch.no_grad()
def _compute_validation_dice(
    examples: Sequence[SegmentationExample], network: ForwardFunction
) -> dict[str, float]:
    """Return the mean Dice for the learning curve, from one forward pass per nodule."""
    dice_scores = []
    for patch in map(ExamplePatch.from_example, examples):
        inputs = patch.patch_spec.build_input_channels(patch.sample_image())
        predicted = network(inputs[None])[0, CONSENSUS_CHANNEL] > 0
        reference = patch.sample_target(CONSENSUS_CHANNEL) > 0.5
        total_size = (predicted.sum() + reference.sum()).clamp(min=1)
        dice_scores.append(float(2 * (predicted & reference).sum() / total_size))
    return {"held_out_dice": float(np.mean(dice_scores))}
