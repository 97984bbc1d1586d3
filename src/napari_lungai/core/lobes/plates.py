"""Detect thin bright plates, the appearance of a fissure, with the Hessian's eigenvalues."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from napari_lungai.core.lung_anatomy import BoolVolume, FloatVolume

MIN_CURVATURE_HU = 2.0
"""The least second difference across a plate, in the smoothed image."""
MAX_CURVATURE_RATIO = 0.7
"""Curvature along a plate over curvature across it; a vessel has a ratio of 1."""
MIN_NORMAL_COSINE = 0.96
MIN_PATCH_VOXEL_COUNT = 15

_UPWARD_ZYX = (0.85, -0.5, 0.0)
"""Between the normals of the horizontal and the oblique fissures; it orients all normals."""
_NEIGHBOR_OFFSETS_ZYX = ((0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 0))


@dataclass(frozen=True)
class PlatePoints:
    """The voxels of connected patches with a consistent normal, one row for each."""

    indices_zyx: NDArray[np.intp]
    normals_zyx: NDArray[np.float32]
    patch_sizes: NDArray[np.intp]
    """The voxel count of the patch that each point belongs to."""


def smooth_binomial(volume: FloatVolume) -> FloatVolume:
    """Apply the kernel (1, 2, 1) / 4 along each axis, faster than `ndimage` does."""
    for axis in range(3):
        source = np.moveaxis(volume, axis, 0)
        volume = volume * np.float32(2)
        target = np.moveaxis(volume, axis, 0)
        target[1:] += source[:-1]
        target[:-1] += source[1:]
        target[0] += source[0]
        target[-1] += source[-1]
    volume /= 64
    return volume


def detect_plates(smoothed_hu: FloatVolume, search_mask: BoolVolume) -> PlatePoints:
    """Return the plate voxels within `search_mask`, which must exclude the volume's faces."""
    _, height, width = smoothed_hu.shape
    strides = np.array([height * width, width, 1])
    flat_indices, hessian = _compute_ridge_hessians(smoothed_hu, search_mask, strides)
    is_plate, normals = _classify_plates(hessian)
    flat_indices = flat_indices[is_plate]
    patch_sizes = _measure_patches(flat_indices, normals, strides, smoothed_hu.size)
    is_kept = patch_sizes >= MIN_PATCH_VOXEL_COUNT
    indices_zyx = np.column_stack(np.unravel_index(flat_indices[is_kept], smoothed_hu.shape))
    return PlatePoints(indices_zyx, normals[is_kept], patch_sizes[is_kept])


def _compute_ridge_hessians(
    hu: FloatVolume, search_mask: BoolVolume, strides: NDArray[np.intp]
) -> tuple[NDArray[np.intp], list[FloatVolume]]:
    """Return the flat indices of locally bright voxels and their zz, yy, xx, zy, zx, yx terms."""
    values = hu.ravel()
    indices = np.flatnonzero(search_mask)
    center = 2 * values[indices]
    diagonal = [values[indices + step] + values[indices - step] - center for step in strides]
    is_ridge = diagonal[0] + diagonal[1] + diagonal[2] < -MIN_CURVATURE_HU
    indices = indices[is_ridge]
    terms = [term[is_ridge] for term in diagonal]
    for first, second in ((0, 1), (0, 2), (1, 2)):
        along = strides[first] + strides[second]
        across = strides[first] - strides[second]
        term = values[indices + along] + values[indices - along]
        term -= values[indices + across] + values[indices - across]
        terms.append(term / 4)
    return indices, terms


def _classify_plates(hessian: list[FloatVolume]) -> tuple[BoolVolume, NDArray[np.float32]]:
    """Return which Hessians are those of a bright plate, and those plates' unit normals.

    The eigenvalues are the trigonometric solution of the characteristic cubic.
    """
    zz, yy, xx, zy, zx, yx = hessian
    mean = (zz + yy + xx) / 3
    a, b, c = zz - mean, yy - mean, xx - mean
    radius = np.sqrt((a * a + b * b + c * c + 2 * (zy * zy + zx * zx + yx * yx)) / 6) + 1e-6
    determinant = a * (b * c - yx * yx) - zy * (zy * c - yx * zx) + zx * (zy * yx - b * zx)
    angle = np.arccos((determinant / (2 * radius * radius * radius)).clip(-1, 1)) / 3
    highest = mean + 2 * radius * np.cos(angle)
    lowest = mean + 2 * radius * np.cos(angle + 2 * np.pi / 3)
    middle = 3 * mean - highest - lowest
    is_plate = lowest < -MIN_CURVATURE_HU
    is_plate &= np.maximum(np.abs(middle), np.abs(highest)) < -MAX_CURVATURE_RATIO * lowest

    # The adjugate of (H - lowest * I) projects any vector onto the eigenvector.
    zz, yy, xx, zy, zx, yx = (term[is_plate] for term in hessian)
    a, b, c = zz - lowest[is_plate], yy - lowest[is_plate], xx - lowest[is_plate]
    row_z = np.column_stack([b * c - yx * yx, zx * yx - zy * c, zy * yx - zx * b])
    row_y = np.column_stack([zx * yx - zy * c, a * c - zx * zx, zy * zx - a * yx])
    normals = _UPWARD_ZYX[0] * row_z + _UPWARD_ZYX[1] * row_y
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    return is_plate, normals


def _measure_patches(
    flat_indices: NDArray[np.intp],
    normals: NDArray[np.float32],
    strides: NDArray[np.intp],
    voxel_count: int,
) -> NDArray[np.intp]:
    """Return each point's component size, where neighbors with like normals are connected."""
    point_count = len(flat_indices)
    rows = np.full(voxel_count, -1, np.int32)
    rows[flat_indices] = np.arange(point_count)
    edges = []
    for offset in _NEIGHBOR_OFFSETS_ZYX:
        neighbors = rows[flat_indices + strides @ offset]
        first = np.flatnonzero(neighbors >= 0)
        second = neighbors[first]
        is_alike = np.einsum("ij,ij->i", normals[first], normals[second]) > MIN_NORMAL_COSINE
        edges.append(np.stack([first[is_alike], second[is_alike]]))
    pairs = np.concatenate(edges, axis=1)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), (point_count, point_count))
    _, labels = csgraph.connected_components(graph, directed=False)
    return np.asarray(np.bincount(labels)[labels])
