"""Lung labels for whole scans, made by thresholding and morphology."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

LABEL_SPACING_MM = 2.0
AIR_BELOW_HU = -400
CORE_DEPTH_MM = 9.0
"""The main bronchi, and any gap in the diaphragm, are narrower than twice this."""
MIN_CORE_FRACTION = 0.15
"""Of the largest core's volume."""
REGROWTH_STEPS = 9
CLOSING_STEPS = 3


def label_lungs(hu: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return the aerated lungs with their vessels, for `hu` (z, y, x) in 2 mm voxels.

    The rule is reliable only for a whole field of view without large opacities, which is why a
    network is trained on its output.
    """
    air = ndimage.gaussian_filter(hu, 0.5) < AIR_BELOW_HU
    body = _select_large_components(ndimage.binary_opening(~air, np.ones((1, 3, 3))), 0.5)
    air &= _find_enclosed_voxels(body)
    air_with_vessels = _close_gaps(air, 2)
    depth_mm = ndimage.distance_transform_edt(air_with_vessels, LABEL_SPACING_MM)
    cores = _select_large_components(depth_mm > CORE_DEPTH_MM, MIN_CORE_FRACTION)
    cores = _select_thoracic_components(cores)
    lungs = ndimage.binary_dilation(cores, np.ones((3, 3, 3)), 4, air_with_vessels)
    lungs = ndimage.binary_dilation(lungs, iterations=REGROWTH_STEPS, mask=air)
    return np.asarray(ndimage.binary_fill_holes(_close_gaps(lungs, CLOSING_STEPS)))


def _find_enclosed_voxels(body: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the voxels that have body in front, behind, and on at least one side."""
    is_behind, is_in_front, is_left, is_right = (
        np.flip(np.maximum.accumulate(np.flip(body, flips), axis), flips)
        for axis, flips in ((1, ()), (1, (1,)), (2, ()), (2, (2,)))
    )
    return np.asarray(is_behind & is_in_front & (is_left | is_right))


def _select_large_components(voxels: NDArray[np.bool_], min_fraction: float) -> NDArray[np.bool_]:
    components, _ = ndimage.label(voxels)
    sizes = np.bincount(components.ravel())
    sizes[0] = 0
    return np.asarray((sizes > min_fraction * sizes.max())[components])


def _select_thoracic_components(cores: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Drop the components that lie wholly below the centroid of all: stomach and colon."""
    components, _ = ndimage.label(cores)
    centroid_z = round(ndimage.center_of_mass(cores)[0])
    return np.isin(components, np.unique(components[centroid_z:])) & cores


def _close_gaps(voxels: NDArray[np.bool_], step_count: int) -> NDArray[np.bool_]:
    dilated = ndimage.binary_dilation(voxels, iterations=step_count)
    return np.asarray(ndimage.binary_erosion(dilated, iterations=step_count, border_value=1))
