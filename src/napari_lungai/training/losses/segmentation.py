"""The losses of one segmentation network: the readers' masks, with simulated corrective clicks."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from napari_lungai.models.networks.segmentation import CONSENSUS_CHANNEL, MIN_READER_VOTES
from napari_lungai.training.data.click_simulation import simulate_corrective_clicks
from napari_lungai.training.data.segmentation_examples import ExamplePatch, SegmentationExample
from napari_lungai.training.mean_teacher import MeanTeacher, compute_consistency_loss
from napari_lungai.training.trainer import BatchLoss, ForwardFunction

BATCH_SIZE = 8
UNLABELLED_BATCH_SIZE = 4
CLICK_PROBABILITY = 0.3
SECOND_CLICK_ROUND_PROBABILITY = 0.4
NEIGHBOR_PROBABILITY = 0.07
MAX_NEIGHBOR_DIAMETER_SUM_MM = 28
CROSS_ENTROPY_WEIGHT = 0.3
MULTI_READER_CHANNEL_WEIGHTS = torch.tensor([0.15, 0.7, 0.15])
SINGLE_MASK_CHANNEL_WEIGHTS = torch.eye(3)[CONSENSUS_CHANNEL]
_SPATIAL_DIMS = (2, 3, 4)


def build_segmentation_loss(examples: Sequence[SegmentationExample]) -> BatchLoss:
    """Return the Dice plus cross-entropy loss on random patches of the labelled `examples`."""

    def compute_loss(network: ForwardFunction, rng: Generator) -> Tensor:
        batch = [_draw_labelled_example(examples, rng) for _ in range(BATCH_SIZE)]
        groups = _draw_patch_groups(batch, rng)
        return torch.cat([_compute_patch_losses(network, group, rng) for group in groups]).mean()

    return compute_loss


def build_semi_supervised_loss(
    labelled: Sequence[SegmentationExample],
    unlabelled: Sequence[SegmentationExample],
    mean_teacher: MeanTeacher,
) -> BatchLoss:
    """Add a consistency loss between the student on augmented and the teacher on clean images."""
    compute_supervised_loss = build_segmentation_loss(labelled)

    def compute_loss(network: ForwardFunction, rng: Generator) -> Tensor:
        consistency_weight = mean_teacher.update_teacher()
        indices = rng.integers(len(unlabelled), size=UNLABELLED_BATCH_SIZE)
        losses = []
        for patches in _draw_patch_groups([unlabelled[index] for index in indices], rng):
            clean_inputs = []
            augmented_inputs = []
            for patch in patches:
                spec = patch.patch_spec
                augmented_image = patch.sample_augmented_image(rng, probability=1.0)
                clean_inputs.append(spec.build_input_channels(patch.sample_image()))
                augmented_inputs.append(spec.build_input_channels(augmented_image))
            logits = network(torch.stack(augmented_inputs))
            target = mean_teacher.predict_consistency_target(torch.stack(clean_inputs))
            losses.append(compute_consistency_loss(logits, target))
        return compute_supervised_loss(network, rng) + consistency_weight * torch.cat(losses).mean()

    return compute_loss


def _draw_labelled_example(
    examples: Sequence[SegmentationExample], rng: Generator
) -> SegmentationExample:
    example, donor = (examples[int(index)] for index in rng.integers(len(examples), size=2))
    both_fit = example.diameter_mm + donor.diameter_mm < MAX_NEIGHBOR_DIAMETER_SUM_MM
    if both_fit and rng.random() < NEIGHBOR_PROBABILITY:
        return example.insert_adjacent_nodule(donor, rng)
    return example


def _draw_patch_groups(
    examples: Sequence[SegmentationExample], rng: Generator
) -> list[list[ExamplePatch]]:
    """Draw one patch per example, and group them by size so that each group can be stacked."""
    patches = [ExamplePatch.draw_random_patch(example, rng) for example in examples]
    sizes = sorted({patch.patch_spec.size_voxels for patch in patches})
    return [[patch for patch in patches if patch.patch_spec.size_voxels == size] for size in sizes]


def _compute_patch_losses(
    network: ForwardFunction, patches: list[ExamplePatch], rng: Generator
) -> Tensor:
    """Return one loss per patch. All patches have the same size."""
    targets = torch.stack([_sample_all_targets(patch) for patch in patches])
    inputs = [
        _build_input_with_clicks(network, patch, consensus > 0.5, rng)
        for patch, consensus in zip(patches, targets[:, CONSENSUS_CHANNEL], strict=True)
    ]
    logits = network(torch.stack(inputs))
    probabilities = logits.sigmoid()
    overlap = 2 * (probabilities * targets).sum(_SPATIAL_DIMS) + 1
    dice = overlap / ((probabilities.square() + targets.square()).sum(_SPATIAL_DIMS) + 1)
    voxel_losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    # Dividing by the volume gives a small nodule as much weight as a large one.
    volumes = targets[:, [CONSENSUS_CHANNEL]].sum(_SPATIAL_DIMS)
    cross_entropy = voxel_losses.sum(_SPATIAL_DIMS) / (volumes + 20)
    channel_weights = torch.stack([_get_channel_weights(patch.example) for patch in patches])
    return ((1 - dice + CROSS_ENTROPY_WEIGHT * cross_entropy) * channel_weights).sum(1)


def _sample_all_targets(patch: ExamplePatch) -> Tensor:
    return torch.stack([patch.sample_target(channel) for channel in range(len(MIN_READER_VOTES))])


def _get_channel_weights(example: SegmentationExample) -> Tensor:
    if example.has_multiple_readers:
        return MULTI_READER_CHANNEL_WEIGHTS
    return SINGLE_MASK_CHANNEL_WEIGHTS


@torch.no_grad()
def _build_input_with_clicks(
    network: ForwardFunction, patch: ExamplePatch, reference_mask: Tensor, rng: Generator
) -> Tensor:
    """Return the input channels, sometimes with one or two rounds of clicks on current errors."""
    image = patch.sample_augmented_image(rng)
    spec = patch.patch_spec
    include_zyx = torch.empty(0, 3)
    exclude_zyx = torch.empty(0, 3)
    if patch.example.neighbor_mask is not None:
        # One click tells whether the inserted neighbor belongs to the nodule.
        wrong_mask = reference_mask ^ (patch.sample_mask(patch.example.neighbor_mask) > 0.5)
        include_zyx, exclude_zyx = simulate_corrective_clicks(
            spec, wrong_mask, reference_mask, 1, rng
        )
    round_count = 0
    if rng.random() < CLICK_PROBABILITY:
        round_count = 2 if rng.random() < SECOND_CLICK_ROUND_PROBABILITY else 1
    for _ in range(round_count):
        inputs = spec.build_input_channels(image, include_zyx, exclude_zyx)
        predicted_mask = network(inputs[None])[0, CONSENSUS_CHANNEL] > 0
        click_count = int(rng.choice(np.array([1, 1, 2, 3])))
        new_include_zyx, new_exclude_zyx = simulate_corrective_clicks(
            spec, predicted_mask, reference_mask, click_count, rng
        )
        include_zyx = torch.cat([include_zyx, new_include_zyx])
        exclude_zyx = torch.cat([exclude_zyx, new_exclude_zyx])
    return spec.build_input_channels(image, include_zyx, exclude_zyx)
