"""Telling a separate nodule beside a mass from a lobule of that mass."""

import numpy as np
from scipy import ndimage

from napari_lungai.clinical.nodule import MAX_NODULE_DIAMETER_MM
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.mask import Mask
from napari_lungai.core.scan import Scan

MAX_SATELLITE_DIAMETER_MM = 15.0
MAX_CONTACT_FRACTION = 1 / 3
"""The base of a hemisphere is this fraction of its surface."""
SHELL_RANGE_MM = (1.0, 3.0)
"""The distances from the nodule at which contact is measured, beyond its partial-volume rim."""
MIN_TISSUE_HU = -600
"""Low enough for the ground glass around a solid core to count as contact."""
SURROUNDINGS_RADIUS_MM = 10.0
MAX_SURROUNDING_TISSUE_FRACTION = 0.5
"""Around a point inside a mass, or on a flat part of its margin, at least this much is tissue."""


def is_surrounded_by_lung(point_lps_mm: FloatArray, scan: Scan) -> bool:
    """Return whether most voxels around `point_lps_mm` are aerated."""
    box = scan.geometry.compute_bounding_box(point_lps_mm, SURROUNDINGS_RADIUS_MM)
    return bool(np.mean(scan.hu[box] > MIN_TISSUE_HU) < MAX_SURROUNDING_TISSUE_FRACTION)


def is_satellite(nodule: Mask, mass: Mask, scan: Scan) -> bool:
    """Return whether `nodule` is small and mostly surrounded by lung, not by `mass`.

    Only tissue counts as contact, because the mask of a mass can cover the air around a nodule.
    """
    if nodule.diameter_mm > MAX_SATELLITE_DIAMETER_MM or mass.diameter_mm <= MAX_NODULE_DIAMETER_MM:
        return False
    inner_mm, outer_mm = SHELL_RANGE_MM
    box = scan.geometry.compute_bounding_box(nodule.corners_lps_mm, outer_mm)
    crop = scan.geometry.crop_to_box(box)
    is_outside = ~nodule.paste_into_grid(crop)
    distances_mm = ndimage.distance_transform_edt(is_outside, crop.spacing_xyz_mm[::-1])
    is_shell = (distances_mm >= inner_mm) & (distances_mm <= outer_mm)
    is_contact = is_shell & mass.paste_into_grid(crop) & (scan.hu[box] > MIN_TISSUE_HU)
    return bool(np.count_nonzero(is_contact) < MAX_CONTACT_FRACTION * np.count_nonzero(is_shell))
