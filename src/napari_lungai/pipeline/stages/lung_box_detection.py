"""Stage 1 as the detection paper has it: a box on each slice, joined into one volume."""

import numpy as np
from scipy import ndimage

from napari_lungai.core.errors import Refusal
from napari_lungai.core.scan import Scan
from napari_lungai.models.inference import InferenceRunner
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.pipeline.stages.lung_segmentation import (
    NO_LUNGS_MESSAGE,
    PLEURAL_MARGIN_MM,
    LungRegion,
)

LUNG_BOX_SPACING_MM = 3.0


def find_lung_box(scan: Scan, detector: InferenceRunner) -> LungRegion:
    """Return the box that holds the best box of each slice, over the longest run of lung slices."""
    volume = IsotropicVolume.from_scan(scan, spacing_mm=LUNG_BOX_SPACING_MM)
    cells = detector(volume.image[:, None]).numpy()
    best_cells = cells[np.arange(len(cells)), cells[..., 0].argmax(1)]
    runs, run_count = ndimage.label(best_cells[:, 0] > 0)
    if run_count == 0:
        raise Refusal(NO_LUNGS_MESSAGE)
    slice_indices = np.flatnonzero(runs == 1 + np.bincount(runs)[1:].argmax())
    centers_yx = best_cells[slice_indices, 1:3]
    sizes_yx = best_cells[slice_indices, 3:]
    corners_zyx = [
        np.column_stack([slice_indices, centers_yx + sign * sizes_yx / 2]) for sign in (-1, 1)
    ]
    grid = volume.geometry
    region = np.zeros(grid.shape_zyx, bool)
    region[grid.compute_bounding_box(grid.to_lps_mm(corners_zyx), PLEURAL_MARGIN_MM)] = True
    return LungRegion(region, grid)
