"""Consensus and agreement of several readers' masks of one nodule, on one scan's grid."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from napari_lungai.core.geometry import FloatArray, Geometry, to_tuple
from napari_lungai.core.mask import Mask

STAPLE_MARGIN_VOXELS = 2
STAPLE_MAX_ITERATIONS = 200


def compute_majority_mask(masks: Sequence[Mask]) -> Mask:
    """Return the voxels in at least half of the masks, as for LIDC; if none, those in the most."""
    stack, geometry = _stack_masks(masks)
    votes = stack.sum(0)
    return Mask.from_voxels(votes >= min(len(masks) / 2, votes.max()), geometry)


def compute_staple_mask(masks: Sequence[Mask]) -> Mask:
    """Return the STAPLE consensus (Warfield 2004), or the majority mask if that is empty.

    It runs in the masks' bounding box: in a whole scan, every reader's specificity would be 1.
    """
    stack, geometry = _stack_masks(masks)
    padded = np.pad(stack, [(0, 0)] + [(STAPLE_MARGIN_VOXELS,) * 2] * 3).astype(np.uint8)
    staple = sitk.STAPLEImageFilter()
    staple.SetMaximumIterations(STAPLE_MAX_ITERATIONS)
    probabilities = sitk.GetArrayFromImage(
        staple.Execute(list(map(sitk.GetImageFromArray, padded)))
    )
    inside = probabilities[(slice(STAPLE_MARGIN_VOXELS, -STAPLE_MARGIN_VOXELS),) * 3] >= 0.5
    return Mask.from_voxels(inside, geometry) if inside.any() else compute_majority_mask(masks)


def compute_dice_matrix(masks: Sequence[Mask]) -> FloatArray:
    """Return the Dice coefficient of every pair of masks, shape (masks, masks)."""
    stack = _stack_masks(masks)[0].reshape(len(masks), -1)
    voxels = stack[:, stack.any(0)].astype(np.float32)
    intersections = (voxels @ voxels.T).astype(float)
    return np.asarray(
        2 * intersections / np.add.outer(intersections.diagonal(), intersections.diagonal())
    )


def _stack_masks(masks: Sequence[Mask]) -> tuple[NDArray[np.bool_], Geometry]:
    """Return the masks in their common bounding box, shape (masks, z, y, x), and its geometry."""
    geometry = masks[0].geometry
    corners = np.rint(geometry.to_index_zyx(np.vstack([mask.corners_lps_mm for mask in masks])))
    min_zyx = corners.min(0).astype(int)
    max_zyx = corners.max(0).astype(int)
    box_geometry = geometry.crop_to_box(tuple(map(slice, to_tuple(min_zyx), to_tuple(max_zyx + 1))))
    return np.stack([mask.paste_into_grid(box_geometry) for mask in masks]), box_geometry
