"""Simulated corrective clicks, which favour the interior of a mask's largest errors."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from napari_lungai.models.inputs.patch_spec import PatchSpec

_MIN_WEIGHT = 1e-30
"""Keeps the sampling weights from summing to zero."""
_SUPPRESSION_SIGMA_MM = 3
"""The radius within which a click makes the next one unlikely."""


def simulate_corrective_clicks(
    patch_spec: PatchSpec,
    predicted_mask: Tensor,
    reference_mask: Tensor,
    max_click_count: int,
    rng: Generator,
) -> tuple[Tensor, Tensor]:
    """Return include clicks and exclude clicks, at most `max_click_count` in total.

    Each has shape (n, 3): (z, y, x) offsets from the patch center, in voxels.
    """
    signed_errors = reference_mask.float() - predicted_mask.float()
    indices = torch.arange(patch_spec.size_voxels)
    blur_matrix = torch.exp(-(indices[:, None] - indices).square() / 2) / 2.5
    blurred_errors = torch.tensordot(blur_matrix, blur_matrix @ signed_errors @ blur_matrix, 1)
    error_depth = blurred_errors.mul_(signed_errors).clamp_(min=0)
    error_voxels = signed_errors.nonzero()
    depths = error_depth[tuple(error_voxels.T)].double().numpy()
    weights = depths ** rng.uniform(2, 10) + _MIN_WEIGHT
    chosen_rows = []
    for _ in range(min(max_click_count, len(error_voxels))):
        row = rng.choice(len(error_voxels), p=weights / weights.sum())
        chosen_rows.append(row)
        squared_voxels = (error_voxels - error_voxels[row]).square().sum(1).numpy()
        squared_mm = squared_voxels * patch_spec.spacing_mm**2
        proximity = np.exp(-squared_mm / (2 * _SUPPRESSION_SIGMA_MM**2))
        weights = weights * (1 - proximity) ** 3 + _MIN_WEIGHT
    clicked_voxels = error_voxels[chosen_rows]
    is_false_negative = reference_mask[tuple(clicked_voxels.T)]
    offsets_zyx = clicked_voxels - patch_spec.center_index
    return offsets_zyx[is_false_negative], offsets_zyx[~is_false_negative]
