"""Estimate a nodule's volume and density by integrating partial-volume fractions.

Reconstruction blurs an object but conserves the integral of its contrast. That integral, divided
by the object's own contrast, is therefore its volume at any slice thickness and with any kernel.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_lungai.core.findings import VOLUME_RATIO_RANGE
from napari_lungai.core.mask import Mask
from napari_lungai.core.scan import Scan

SOFT_TISSUE_HU = 40.0
"""The density assumed for a nodule that is too small to show its own."""
DEFAULT_LUNG_HU = -850.0
"""The background of a nodule that has no aerated lung around it."""
MAX_LUNG_HU = -500.0
CONTRAST_RANGE_HU = (100.0, 200.0)
"""Over this contrast with the lung, the integral takes over from the mask's own volume."""

_MARGIN_MM = 5.0
_MIN_MARGIN_VOXELS = 2
_MIN_SAMPLES_PER_DIAMETER = 14

# The smoothed mask measures depth: 0.97 is about 3 mm inside its edge, 0.04 about 3 mm outside.
_DEPTH_SIGMA_MM = 1.5
_INTERIOR_DEPTH = 0.97
_SHELL_DEPTH_RANGE = (0.7, 0.9)
_RIM_DEPTH = 0.04
_MIN_SIGMA_VOXELS = 0.6

_NEIGHBOR_SIGMA_MM = 0.8
_NEIGHBOR_FRACTION_RANGE = (0.4, 0.7)

# Upper bounds on the blur and the edge enhancement of chest reconstructions.
_MAX_IN_PLANE_SIGMA_MM = 1.25
_MAX_SLICE_SIGMA_MM = 0.6
_MAX_SIGMA_PER_SLICE_SPACING = 0.55
_MAX_OVERSHOOT = 0.3

_MAX_EDGE_TO_SHELL_RATIO = 1.1
_CAVITY_RATIO_RANGE = (0.4, 0.7)
_RECOVERY_RANGE = (0.75, 1.0)
_ITERATION_COUNT = 4

_Image = NDArray[np.float32]


@dataclass(frozen=True)
class PartialVolumeEstimate:
    """The volume and the density of the object that a mask outlines."""

    volume_mm3: float
    density_hu: float


@dataclass(frozen=True)
class _Samples:
    """The voxels that the integral covers, as contrasts with the lung in HU."""

    rim_contrasts_hu: _Image
    rim_weights: _Image
    """The share of each rim voxel's contrast that belongs to the nodule."""
    interior_count: int
    """Interior voxels count fully, so that a cavity or calcium does not change the volume."""
    sample_volume_mm3: float

    def integrate_volume_mm3(self, contrast_hu: float, max_fraction: float) -> float:
        """Return the volume of an object whose edge has `contrast_hu`."""
        # Negative fractions are kept, so that noise and the kernel's undershoot cancel.
        fractions = np.minimum(self.rim_contrasts_hu / contrast_hu, max_fraction)
        return (self.interior_count + float(fractions @ self.rim_weights)) * self.sample_volume_mm3


def estimate_volume(scan: Scan, mask: Mask, *, is_solid: bool) -> PartialVolumeEstimate:
    """Return the volume and density of the uniform object that `mask` outlines in `scan`.

    If `is_solid`, a nodule too small to show its density is assumed to be soft tissue. A mask
    with a central cavity, or without contrast against the lung, gives its own volume and mean HU.
    """
    hu, inside, spacing_zyx_mm = _sample_neighborhood(scan, mask)
    depth = _smooth_image(inside.astype(np.float32), _DEPTH_SIGMA_MM, spacing_zyx_mm)
    max_depth = float(depth[inside].max())
    region = inside | (depth > _RIM_DEPTH * max_depth)
    lung_hu = _estimate_lung_hu(hu[~region])
    contrast = hu - np.float32(lung_hu)

    mean_hu = float(hu[inside].mean())
    peak_contrast_hu, shell_contrast_hu = _measure_contrasts_hu(
        contrast[inside], depth[inside] / max_depth
    )
    # The weight falls continuously to 0 for a faint object and for one with a central cavity.
    model_weight = float(
        np.interp(peak_contrast_hu, CONTRAST_RANGE_HU, (0, 1))
        * np.interp(peak_contrast_hu / max(shell_contrast_hu, 1), _CAVITY_RATIO_RANGE, (0, 1))
    )
    if not model_weight:
        return PartialVolumeEstimate(mask.volume_mm3, mean_hu)

    weights = _compute_nodule_weights(contrast / peak_contrast_hu, inside, spacing_zyx_mm)
    interior = inside & (depth >= _INTERIOR_DEPTH)
    rim = region & ~interior
    samples = _Samples(
        contrast[rim], weights[rim], int(interior.sum()), mask.volume_mm3 / int(inside.sum())
    )
    tissue_contrast_hu = SOFT_TISSUE_HU - lung_hu
    contrast_hu = peak_contrast_hu
    if is_solid:
        slice_spacing_mm = scan.geometry.spacing_xyz_mm[2]
        contrast_hu = _estimate_contrast_hu(
            samples, peak_contrast_hu, tissue_contrast_hu, max_depth, slice_spacing_mm
        )

    # Calcium or a vessel in the center says nothing about the density at the edge.
    max_edge_contrast_hu = max(
        _MAX_EDGE_TO_SHELL_RATIO * shell_contrast_hu,
        tissue_contrast_hu if is_solid else CONTRAST_RANGE_HU[0],
    )
    edge_contrast_hu = min(contrast_hu, max_edge_contrast_hu)
    center_excess = contrast_hu / edge_contrast_hu - 1
    # Scanners clip the undershoot at -1024 HU. It mirrors the overshoot, so both are clipped alike.
    undershoot = -float(contrast.min()) / edge_contrast_hu
    overshoot = max(min(_MAX_OVERSHOOT - center_excess, undershoot), 0)
    volume_mm3 = samples.integrate_volume_mm3(edge_contrast_hu, 1 + overshoot)
    volume_ratio = float(np.clip(volume_mm3 / mask.volume_mm3, *VOLUME_RATIO_RANGE))
    return PartialVolumeEstimate(
        mask.volume_mm3 * (1 + model_weight * (volume_ratio - 1)),
        mean_hu + model_weight * (lung_hu + contrast_hu - mean_hu),
    )


def _measure_contrasts_hu(contrasts_hu: _Image, relative_depths: _Image) -> tuple[float, float]:
    """Return the median contrast at the mask's center and in the shell just inside its edge."""
    center_hu = float(np.median(contrasts_hu[relative_depths >= _INTERIOR_DEPTH]))
    min_depth, max_depth = _SHELL_DEPTH_RANGE
    shell = contrasts_hu[(relative_depths >= min_depth) & (relative_depths < max_depth)]
    return center_hu, float(np.median(shell)) if shell.size else center_hu


def _sample_neighborhood(
    scan: Scan, mask: Mask
) -> tuple[_Image, NDArray[np.bool_], NDArray[np.float64]]:
    """Return the HU and the mask in a box around `mask`, and their spacing in mm (z, y, x).

    A large mask is subsampled, which bounds the cost. One of its voxels is always a sample.
    """
    spacing_zyx_mm = np.asarray(mask.geometry.spacing_zyx_mm, float)
    strides = np.maximum(mask.diameter_mm / _MIN_SAMPLES_PER_DIAMETER // spacing_zyx_mm, 1)
    strides = strides.astype(int)
    margins = np.maximum(np.ceil(_MARGIN_MM / spacing_zyx_mm), _MIN_MARGIN_VOXELS * strides)
    anchor_zyx = np.unravel_index(mask.voxels.argmax(), mask.voxels.shape)
    mask_box = mask.get_box_in_grid(scan.geometry)
    indices = []
    for axis, extent in enumerate(mask_box):
        start = max(extent.start - int(margins[axis]), 0)
        start += (extent.start + anchor_zyx[axis] - start) % strides[axis]
        stop = min(extent.stop + int(margins[axis]), scan.hu.shape[axis])
        indices.append(np.arange(start, stop, strides[axis]))
    is_in_box = [
        (index >= extent.start) & (index < extent.stop)
        for index, extent in zip(indices, mask_box, strict=True)
    ]
    mask_indices = [
        index[is_kept] - extent.start
        for index, is_kept, extent in zip(indices, is_in_box, mask_box, strict=True)
    ]
    hu = scan.hu[np.ix_(*indices)].astype(np.float32)
    inside = np.zeros(hu.shape, bool)
    inside[np.ix_(*is_in_box)] = mask.voxels[np.ix_(*mask_indices)]
    return hu, inside, spacing_zyx_mm * strides


def _smooth_image(image: _Image, sigma_mm: float, spacing_zyx_mm: NDArray[np.float64]) -> _Image:
    sigmas = np.maximum(sigma_mm / spacing_zyx_mm, _MIN_SIGMA_VOXELS)
    return np.asarray(ndimage.gaussian_filter(image, sigmas, mode="nearest", truncate=3))


def _estimate_lung_hu(surrounding_hu: _Image) -> float:
    aerated_hu = surrounding_hu[surrounding_hu < MAX_LUNG_HU]
    return float(np.median(aerated_hu)) if aerated_hu.size else DEFAULT_LUNG_HU


def _compute_nodule_weights(
    fractions: _Image, inside: NDArray[np.bool_], spacing_zyx_mm: NDArray[np.float64]
) -> _Image:
    """Return each voxel's share of contrast from the nodule rather than a vessel or the wall.

    Outside the mask, tissue is a neighbor's if it is dense, or denser than the nodule's blur can
    explain. Both sources are blurred alike, so a contact surface neither adds nor removes volume.
    """
    fractions = fractions.clip(0, 1)
    nodule = _smooth_image(fractions * inside, _NEIGHBOR_SIGMA_MM, spacing_zyx_mm)
    low, high = _NEIGHBOR_FRACTION_RANGE
    dense = fractions * ((fractions - low) / (high - low)).clip(0, 1)
    unexplained = fractions - 2 * nodule
    sources = np.maximum(dense, unexplained) * ~inside
    neighbors = _smooth_image(sources, _NEIGHBOR_SIGMA_MM, spacing_zyx_mm)
    return np.asarray(nodule / (nodule + neighbors + 1e-6), np.float32)


def _estimate_contrast_hu(
    samples: _Samples,
    peak_contrast_hu: float,
    tissue_contrast_hu: float,
    max_depth: float,
    slice_spacing_mm: float,
) -> float:
    """Return the likeliest contrast of an object that shows `peak_contrast_hu`.

    Blur lowers the peak of a small nodule and edge enhancement raises it, so the peak only bounds
    the contrast. Within the bounds, the estimate moves from soft tissue's contrast to the peak as
    the nodule gets larger.
    """
    # Overshoot reaches the center of a small nodule only, and cannot explain a calcified peak.
    smallness = np.interp(max_depth, (0.8, 1), (1, 0))
    softness = np.interp(
        peak_contrast_hu / tissue_contrast_hu, (1 + _MAX_OVERSHOOT, 1 + 2 * _MAX_OVERSHOOT), (1, 0)
    )
    min_contrast_hu = peak_contrast_hu / float(1 + _MAX_OVERSHOOT * smallness * softness)
    contrast_hu = max(tissue_contrast_hu, peak_contrast_hu)
    for _ in range(_ITERATION_COUNT):
        volume_mm3 = samples.integrate_volume_mm3(contrast_hu, 1 + _MAX_OVERSHOOT)
        min_recovery = _compute_min_recovery(volume_mm3, slice_spacing_mm)
        expected_hu = np.interp(
            min_recovery, _RECOVERY_RANGE, (tissue_contrast_hu, peak_contrast_hu)
        )
        contrast_hu = float(np.clip(expected_hu, min_contrast_hu, peak_contrast_hu / min_recovery))
    return contrast_hu


def _compute_min_recovery(volume_mm3: float, slice_spacing_mm: float) -> float:
    """Return the share of its contrast that a sphere's center shows under the widest blur.

    The sphere is approximated by a cylinder of the same radius and 1.5 radii in height.
    """
    radius_mm = math.cbrt(max(volume_mm3, 1) * 3 / (4 * math.pi))
    slice_sigma_mm = math.hypot(
        _MAX_SLICE_SIGMA_MM, _MAX_SIGMA_PER_SLICE_SPACING * slice_spacing_mm
    )
    in_plane = 1 - math.exp(-((radius_mm / _MAX_IN_PLANE_SIGMA_MM) ** 2) / 2)
    return in_plane * math.erf(0.75 * radius_mm / (math.sqrt(2) * slice_sigma_mm))
