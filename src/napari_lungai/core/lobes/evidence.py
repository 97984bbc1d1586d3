"""Collect what one lung shows of its fissures: bright plates, and zones free of vessels.

The fine grid has voxels of `FINE_SPACING_MM`; a cell is 2 x 2 x 2 of them. Coordinates are
millimetres along the z, y and x axes of the fine grid, from its first voxel.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.lobes.plates import detect_plates, smooth_binomial
from napari_lungai.core.lung_anatomy import GRID_SPACING_MM, BoolVolume, FloatVolume

FINE_SPACING_MM = GRID_SPACING_MM / 2
CLIP_RANGE_HU = (-1100, -300)
"""Limits the curvature that large vessels and the chest wall spread to their neighbors."""
MAX_PLATE_HU = -500
VESSEL_PERCENTILE = 70
"""Cells with more local contrast than this percentile of the lung's hold a vessel."""
FULL_WEIGHT_PATCH_SIZE = 120
"""A patch of this many voxels in thin slices is unlikely to be noise or a vessel."""
THICK_SLICE_MM = 2.0
MIN_THICK_SLICE_NORMAL_Z = 0.35
"""Thick slices smear vessels into vertical plates, whose normals have a smaller z component."""


@dataclass(frozen=True)
class FissureEvidence:
    """Two volumes of cells, and a table of plate points."""

    lung_cells: BoolVolume
    vessel_excess: FloatVolume
    """The fraction of nearby cells that hold a vessel, less that fraction within 12 mm."""
    plate_points_mm: FloatArray
    plate_normals: FloatArray
    plate_weights: FloatArray

    def list_cell_centers_mm(self) -> FloatArray:
        """Return the center of each lung cell, in the order of boolean indexing."""
        return np.asarray(np.argwhere(self.lung_cells) * GRID_SPACING_MM + FINE_SPACING_MM / 2)


def collect_evidence(
    fine_hu: FloatVolume, lung_cells: BoolVolume, slice_spacing_mm: float
) -> FissureEvidence:
    """Return the evidence in `fine_hu`; `slice_spacing_mm` is that of the original scan."""
    smoothed_hu = smooth_binomial(fine_hu.clip(*CLIP_RANGE_HU))
    interior_cells = ndimage.binary_erosion(lung_cells)
    search_mask = upsample_cells(interior_cells) & (smoothed_hu < MAX_PLATE_HU)
    plates = detect_plates(smoothed_hu, search_mask)
    full_size = FULL_WEIGHT_PATCH_SIZE * max(slice_spacing_mm / THICK_SLICE_MM, 1) ** 2
    weights = (plates.patch_sizes / full_size).clip(0, 1)
    if slice_spacing_mm > THICK_SLICE_MM:
        weights *= np.abs(plates.normals_zyx[:, 0]) > MIN_THICK_SLICE_NORMAL_Z

    background_hu = _average_within(_reduce_cells(smoothed_hu, np.minimum), interior_cells, 7)
    contrast_hu = _reduce_cells(smoothed_hu, np.maximum) - background_hu
    is_vessel = contrast_hu > np.percentile(contrast_hu[interior_cells], VESSEL_PERCENTILE)
    is_vessel[tuple((plates.indices_zyx[weights == 1] // 2).T)] = False
    vessel_fraction = is_vessel.astype(np.float32)
    excess = (
        vessel_fraction - _average_within(vessel_fraction, interior_cells, 9)
    ) * interior_cells

    is_used = weights > 0
    return FissureEvidence(
        lung_cells,
        smooth_binomial(excess),
        plates.indices_zyx[is_used].astype(float) * FINE_SPACING_MM,
        plates.normals_zyx[is_used].astype(float),
        weights[is_used],
    )


def upsample_cells(cells: BoolVolume) -> BoolVolume:
    """Return `cells` on the fine grid."""
    return cells.repeat(2, 2).repeat(2, 1).repeat(2, 0)


def sample_cells(cells: BoolVolume | FloatVolume, points_mm: FloatArray, order: int) -> FloatArray:
    """Interpolate `cells` at `points_mm`, of shape (..., 3); the value outside is 0."""
    indices = np.moveaxis(points_mm - FINE_SPACING_MM / 2, -1, 0) / GRID_SPACING_MM
    return np.asarray(ndimage.map_coordinates(cells, indices, float, order=order))


def _reduce_cells(volume: FloatVolume, operation: np.ufunc) -> FloatVolume:
    volume = operation(volume[::2], volume[1::2])
    volume = operation(volume[:, ::2], volume[:, 1::2])
    return np.asarray(operation(volume[:, :, ::2], volume[:, :, 1::2]))


def _average_within(values: FloatVolume, mask: BoolVolume, window_size: int) -> FloatVolume:
    weights = mask.astype(np.float32)
    total_weights = ndimage.uniform_filter(weights, window_size).clip(1e-3)
    return np.asarray(ndimage.uniform_filter(values * weights, window_size) / total_weights)
