"""Measure the volume and the emphysema index of each lobe and lung."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.geometry import Geometry
from napari_lungai.core.lobes.fine_grid import sample_nearest
from napari_lungai.core.lobes.regions import LobeLabel
from napari_lungai.core.scan import Scan

EMPHYSEMA_THRESHOLD_HU = -950
MIN_EMPHYSEMA_PERCENT = 5.0
"""The definition of quantitative emphysema in Amaza et al., Int J COPD 2021;16:1231."""
MAX_RELIABLE_NOISE_HU = 40
"""With more noise, normal lung at -870 HU has over 2 % of its voxels below the threshold."""

_MEDIAN_DIFFERENCE_PER_SIGMA = 0.6745 * 2**0.5


class RegionMeasurement(NamedTuple):
    """The volume and emphysema index of a lobe, a lung or both lungs."""

    name: str
    volume_ml: float
    emphysema_percent: float
    """The percentage of the region's voxels below `EMPHYSEMA_THRESHOLD_HU` (LAA-950)."""


@dataclass(frozen=True)
class LungMeasurements:
    """The measurements of every region of one scan."""

    regions: dict[LobeLabel, RegionMeasurement]
    """Each lobe that was found, then each whole lung."""
    total: RegionMeasurement | None
    """Both lungs together; None if there are none."""
    noise_hu: float
    """A robust standard deviation of the parenchyma, from differences between voxels."""

    @property
    def is_noisy(self) -> bool:
        """Whether noise, as from a sharp kernel or a low dose, inflates the emphysema index."""
        return self.noise_hu > MAX_RELIABLE_NOISE_HU

    def list_rows(self) -> list[RegionMeasurement]:
        """Return the lobes, the lungs and the total, in the order of a table."""
        if self.total is None:
            return []
        return [*self.regions.values(), self.total]


def measure_regions(scan: Scan, labels: NDArray[np.uint8], geometry: Geometry) -> LungMeasurements:
    """Measure the `LobeLabel` values of `labels`, which lies on `geometry`.

    Densities are those of the scan's nearest voxels, since interpolation would narrow the
    histogram and lower the index.
    """
    is_lung = labels > 0
    if not is_lung.any():
        return LungMeasurements({}, None, 0.0)
    hu = sample_nearest(scan.hu, scan.geometry, geometry)
    bin_count = max(LobeLabel) + 1
    voxel_counts = np.bincount(labels[is_lung], minlength=bin_count)
    low_counts = np.bincount(labels[is_lung & (hu < EMPHYSEMA_THRESHOLD_HU)], minlength=bin_count)

    def measure_union(name: str, members: list[LobeLabel]) -> RegionMeasurement:
        voxel_count = int(voxel_counts[members].sum())
        volume_ml = voxel_count * geometry.voxel_volume_mm3 / 1000
        return RegionMeasurement(
            name, volume_ml, 100 * int(low_counts[members].sum()) / voxel_count
        )

    regions = {}
    for region in LobeLabel:
        members = [region]
        if region is LobeLabel.from_parts(region.side):
            members = [member for member in LobeLabel if member.side == region.side]
        if voxel_counts[members].any():
            regions[region] = measure_union(region.display_name, members)
    total = measure_union("Total", list(LobeLabel))
    return LungMeasurements(regions, total, _estimate_noise_hu(hu, is_lung))


def _estimate_noise_hu(hu: NDArray[np.int16], is_lung: NDArray[np.bool_]) -> float:
    differences = np.diff(hu[::4].astype(np.float32), axis=2)[is_lung[::4, :, 1:]]
    if differences.size == 0:
        return 0.0
    return float(np.median(np.abs(differences)) / _MEDIAN_DIFFERENCE_PER_SIGMA)
