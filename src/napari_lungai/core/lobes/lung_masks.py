"""Divide the coarse air mask into a right and a left lung, without the central airways."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_lungai.core.lung_anatomy import (
    AXIAL_NEIGHBORS,
    GRID_SPACING_MM,
    BoolVolume,
    FloatVolume,
)

MAX_AIRWAY_AREA_MM2 = 900
"""The axial section of a wide trachea at the carina."""
MAX_AIRWAY_OFFSET_MM = 50
MIN_AIRWAY_LENGTH_MM = 12
MAX_JUNCTION_OFFSET_MM = 60
"""How far from the midline the boundary between the lungs may lie."""


def remove_central_airways(air_mask: BoolVolume, midline_index: float) -> BoolVolume:
    """Remove the trachea and main bronchi: stacks of small axial regions near the midline."""
    labels, _ = ndimage.label(air_mask, AXIAL_NEIGHBORS)
    offsets_mm = np.abs(np.arange(air_mask.shape[2]) - midline_index) * GRID_SPACING_MM
    is_small = np.bincount(labels.ravel()) * GRID_SPACING_MM**2 < MAX_AIRWAY_AREA_MM2
    is_small[labels[:, :, offsets_mm > MAX_AIRWAY_OFFSET_MM]] = False
    is_small[0] = False
    stacks, _ = ndimage.label(is_small[labels])
    slice_counts = [box[0].stop - box[0].start for box in ndimage.find_objects(stacks)]
    is_airway = np.array([0, *slice_counts]) * GRID_SPACING_MM >= MIN_AIRWAY_LENGTH_MM
    return np.asarray(air_mask & ~is_airway[stacks])


def find_junction_indices(
    air_mask: BoolVolume, hu: FloatVolume, midline_index: float
) -> NDArray[np.intp]:
    """Return, for each z and y, the last x index of the right side.

    In each axial slice this is the front-to-back path that crosses the least air, so it follows
    the junction lines where the lungs touch, and the midline elsewhere.
    """
    slice_count, row_count, column_count = air_mask.shape
    offsets = np.abs(np.arange(column_count) - midline_index) * GRID_SPACING_MM
    offsets /= MAX_JUNCTION_OFFSET_MM
    costs = air_mask * (-hu / 1000).clip(0.4, 1) ** 2 + np.where(offsets > 1, 10, 0.02 * offsets)
    for row in range(1, row_count):
        costs[:, row] += ndimage.minimum_filter1d(costs[:, row - 1], 5, axis=1, mode="nearest")

    path = np.empty((slice_count, row_count), np.intp)
    path[:, -1] = costs[:, -1].argmin(axis=1)
    slices = np.arange(slice_count)
    for row in range(row_count - 2, -1, -1):
        choices = (path[:, row + 1, None] + np.arange(-2, 3)).clip(0, column_count - 1)
        path[:, row] = choices[slices, costs[slices[:, None], row, choices].argmin(axis=1)]
    return path


def remove_fragments(air_mask: BoolVolume) -> BoolVolume:
    """Keep the components of one side's air that have a tenth of the largest one's volume."""
    labels, _ = ndimage.label(air_mask)
    voxel_counts = np.bincount(labels.ravel())
    voxel_counts[0] = 0
    return np.asarray((voxel_counts > 0.1 * voxel_counts.max())[labels])


def fill_lung(air_mask: BoolVolume) -> BoolVolume:
    """Add the vessels and the lesions that one lung's air surrounds."""
    closed_mask = ndimage.binary_closing(np.pad(air_mask, 3), iterations=2)
    background, _ = ndimage.label(~closed_mask, AXIAL_NEIGHBORS)
    return np.asarray((background != background[:, :1, :1])[3:-3, 3:-3, 3:-3])
