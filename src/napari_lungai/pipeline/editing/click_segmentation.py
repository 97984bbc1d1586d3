"""The networks' response to a reader who adds a lesion or corrects its mask by clicks."""

import numpy as np
from numpy.typing import ArrayLike

from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.logit_map import LogitMap
from napari_lungai.core.scan import Scan
from napari_lungai.models.model_set import ModelSet
from napari_lungai.pipeline.mass_lookup import get_masses_near
from napari_lungai.pipeline.stages.mass_segmentation import find_mass_at, sharpen_mass
from napari_lungai.pipeline.stages.nodule_segmentation import CorrectionClicks, segment_nodule


def predict_logit_map(
    scan: Scan,
    center_lps_mm: ArrayLike,
    diameter_mm: float,
    models: ModelSet,
    include_lps_mm: ArrayLike = (),
    exclude_lps_mm: ArrayLike = (),
) -> LogitMap:
    """Return the logits around the lesion of about this centre and size.

    Each voxel of `include_lps_mm` ends up inside the mask, and each of `exclude_lps_mm` outside.
    """
    include = _snap_to_voxel_centers(include_lps_mm, scan)
    exclude = _snap_to_voxel_centers(exclude_lps_mm, scan)
    center = np.asarray(center_lps_mm, dtype=float)
    clicks = CorrectionClicks(include, exclude)
    ensemble = models.networks["segmentation"]
    # The decision ignores the clicks, so that a correction cannot turn a satellite into its mass.
    masses = get_masses_near(scan, models, center)
    if mass := find_mass_at(scan, masses, center, diameter_mm, ensemble):
        return sharpen_mass(scan, mass, ensemble, clicks).logit_map
    return segment_nodule(scan, center, diameter_mm, ensemble, clicks).logit_map


def _snap_to_voxel_centers(points_lps_mm: ArrayLike, scan: Scan) -> FloatArray:
    """Return the centres (n, 3) of the clicked voxels, dropping clicks outside the scan."""
    points = np.reshape(points_lps_mm, (-1, 3))
    grid = scan.geometry
    return grid.to_lps_mm(grid.find_nearest_voxel(points[grid.contains_points(points)]))
