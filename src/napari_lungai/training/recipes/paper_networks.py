"""The networks of the small-nodule paper's comparison; see docs/small-nodules.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from napari_lungai.core.progress import Progress
from napari_lungai.models.inputs.patch_spec import PatchSpec
from napari_lungai.models.networks.segmentation import CONSENSUS_CHANNEL, SegmentationUNet
from napari_lungai.training.data.segmentation_examples import ExamplePatch, SegmentationExample
from napari_lungai.training.mean_teacher import MeanTeacher, compute_consistency_loss
from napari_lungai.training.trainer import (
    ForwardFunction,
    TrainingRun,
    build_forward_function,
    fit_network,
)

PAPER_PATCH_SPEC = PatchSpec(12, 1.0)
"""Twice the largest nodule's diameter, at the voxel size of the cubes and their masks."""
LABELLED_BATCH_SIZE = 4
UNLABELLED_BATCH_SIZE = 2
ANCHOR_WEIGHT = 1.0
CROSS_ENTROPY_WEIGHT = 0.3
_MEMBER_SEED_STRIDE = 1_000_000


class SmallNoduleUNet(nn.Module):
    """Maps patches (n, 1, z, y, x) to logits. A second input channel marks the patch's center."""

    center_gaussian: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.unet = SegmentationUNet(in_channels=2, out_channels=1, channel_counts=(8, 16, 32))
        squared_radii = PAPER_PATCH_SPEC.offsets_mm.square().sum(-1)
        self.register_buffer("center_gaussian", torch.exp(-squared_radii / 32), persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        logits: Tensor = self.unet(torch.cat([patches, self.center_gaussian.expand_as(patches)], 1))
        return logits


@dataclass(frozen=True)
class ExperimentArm:
    """The training settings of one network in the comparison."""

    name: str
    member_index: int = 0
    """Arms with one index share their initial weights and labelled batches, so are paired."""
    uses_all_labels: bool = False
    mean_teacher: Literal["enhanced", "standard"] | None = "enhanced"
    false_positive_cost: float = 0.5
    """Tversky's alpha; beta is 1 - alpha. A value of 0.5 gives the Dice loss."""
    anchor_arm_name: str | None = None
    """The arm whose predictions on unlabelled nodules are a second consistency target."""

    def derive_seed(self, experiment_seed: int) -> int:
        """Return this arm's training seed in the repetition `experiment_seed`."""
        return experiment_seed + _MEMBER_SEED_STRIDE * self.member_index


EXPERIMENT_ARMS = (
    ExperimentArm("all-labels", uses_all_labels=True, mean_teacher=None),
    ExperimentArm("tenth", mean_teacher=None),
    ExperimentArm("mean-teacher"),
    ExperimentArm("recall", 1, false_positive_cost=0.3),
    ExperimentArm("precision", 2, false_positive_cost=0.7),
    ExperimentArm("anchored", 3, false_positive_cost=0.7, anchor_arm_name="mean-teacher"),
    *(ExperimentArm(f"mean-teacher-{index + 1}", index) for index in (1, 2, 3)),
    *(ExperimentArm(f"standard-{index + 1}", index, mean_teacher="standard") for index in range(4)),
)


def train_arm(
    arm: ExperimentArm,
    labelled: Sequence[SegmentationExample],
    unlabelled: Sequence[SegmentationExample],
    anchor_network: nn.Module | None,
    run: TrainingRun,
    progress: Progress,
) -> nn.Module:
    """Train one arm. Return the teacher if it uses Mean Teacher, and the student otherwise."""
    from monai.losses import TverskyLoss

    torch.manual_seed(run.seed)
    mean_teacher = MeanTeacher(SmallNoduleUNet(), run)
    alpha = arm.false_positive_cost
    tversky_loss = TverskyLoss(sigmoid=True, alpha=alpha, beta=1 - alpha, smooth_nr=1, smooth_dr=1)

    def compute_loss(network: ForwardFunction, rng: Generator) -> Tensor:
        patches = _draw_patches(labelled, LABELLED_BATCH_SIZE, rng)
        targets = _stack_batch([patch.sample_target(CONSENSUS_CHANNEL) for patch in patches])
        logits = network(_stack_batch([patch.sample_augmented_image(rng) for patch in patches]))
        voxel_losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
        cross_entropy = voxel_losses.flatten(1).sum(1) / (targets.flatten(1).sum(1) + 20)
        loss: Tensor = tversky_loss(logits, targets) + CROSS_ENTROPY_WEIGHT * cross_entropy.mean()
        if arm.mean_teacher is None:
            return loss

        patches = _draw_patches(unlabelled, UNLABELLED_BATCH_SIZE, rng)
        logits = network(_sample_perturbed_batch(patches, rng))
        weight = mean_teacher.update_teacher()
        if arm.mean_teacher == "standard":
            target = mean_teacher.predict_consistency_target(_sample_perturbed_batch(patches, rng))
            return loss + weight * mse_loss(logits.sigmoid(), target)

        clean_images = _stack_batch([patch.sample_image() for patch in patches])
        teacher_target = mean_teacher.predict_consistency_target(clean_images)
        loss = loss + weight * compute_consistency_loss(logits, teacher_target).mean()
        if anchor_network is not None:
            with torch.no_grad():
                anchor_logits = build_forward_function(anchor_network, run.device)(clean_images)
            anchor_loss = compute_consistency_loss(logits, anchor_logits.sigmoid()).mean()
            loss = loss + ANCHOR_WEIGHT * weight * anchor_loss
        return loss

    fit_network(mean_teacher, compute_loss, run, progress)
    return mean_teacher.teacher if arm.mean_teacher else mean_teacher.student


def _draw_patches(
    examples: Sequence[SegmentationExample], count: int, rng: Generator
) -> list[ExamplePatch]:
    return [
        ExamplePatch.draw_random_patch(examples[index], rng, PAPER_PATCH_SPEC)
        for index in rng.integers(len(examples), size=count)
    ]


def _sample_perturbed_batch(patches: list[ExamplePatch], rng: Generator) -> Tensor:
    return _stack_batch([patch.sample_augmented_image(rng, probability=1.0) for patch in patches])


def _stack_batch(volumes: list[Tensor]) -> Tensor:
    """Stack (z, y, x) volumes to shape (n, 1, z, y, x)."""
    return torch.stack(volumes)[:, None]
