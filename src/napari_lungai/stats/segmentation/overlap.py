"""Overlap and surface distances between a mask and its reference."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.mask import Mask


@dataclass(frozen=True)
class OverlapMetrics:
    """A mask's agreement with its reference. A missed nodule has NaN precision and distances."""

    reference_mm3: float
    volume_mm3: float = 0.0
    dice: float = 0.0
    recall: float = 0.0
    precision: float = np.nan
    assd_mm: float = np.nan
    """The average symmetric surface distance."""
    hd95_mm: float = np.nan
    """The larger of the two directions' 95th percentiles of the surface distance."""

    @property
    def volume_error_percent(self) -> float:
        return 100 * abs(self.volume_mm3 / self.reference_mm3 - 1)

    def to_columns(self) -> dict[str, float]:
        """Return the metrics by CSV column name."""
        return {
            "reference_mm3": self.reference_mm3,
            "volume_mm3": self.volume_mm3,
            "dice": self.dice,
            "recall": self.recall,
            "precision": self.precision,
            "assd_mm": self.assd_mm,
            "hd95_mm": self.hd95_mm,
        }


def compute_overlap_metrics(reference: Mask, predicted_masks: Iterable[Mask]) -> OverlapMetrics:
    """Compare `reference` with the predicted mask that overlaps it most. All share one grid."""
    voxel_mm3 = reference.geometry.voxel_volume_mm3
    intersections = [
        (reference.count_shared_voxels(mask) * voxel_mm3, mask) for mask in predicted_masks
    ]
    intersection_mm3, mask = max(intersections, key=lambda pair: pair[0], default=(0.0, reference))
    if not intersection_mm3:
        return OverlapMetrics(reference.volume_mm3)
    reference_surface = _find_surface_points_lps_mm(reference)
    surface = _find_surface_points_lps_mm(mask)
    distances = (
        KDTree(reference_surface).query(surface)[0],
        KDTree(surface).query(reference_surface)[0],
    )
    return OverlapMetrics(
        reference.volume_mm3,
        mask.volume_mm3,
        dice=2 * intersection_mm3 / (reference.volume_mm3 + mask.volume_mm3),
        recall=intersection_mm3 / reference.volume_mm3,
        precision=intersection_mm3 / mask.volume_mm3,
        assd_mm=float(np.concatenate(distances).mean()),
        hd95_mm=float(max(np.percentile(one_way, 95) for one_way in distances)),
    )


def _find_surface_points_lps_mm(mask: Mask) -> FloatArray:
    """Return the centres of the voxels that have a face on the background, shape (n, 3)."""
    return mask.geometry.to_lps_mm(np.argwhere(mask.voxels & ~ndimage.binary_erosion(mask.voxels)))
