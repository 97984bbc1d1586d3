"""Masses: proposed on the whole chest at 4 mm, refined at 2 mm, thresholded on the scan's grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_lungai.clinical.nodule import MAX_NODULE_DIAMETER_MM
from napari_lungai.core.geometry import FloatArray, Geometry
from napari_lungai.core.image_processing.resampling import resample_volume
from napari_lungai.core.logit_map import LogitMap
from napari_lungai.core.mask import Mask, find_bounding_box
from napari_lungai.core.scan import Scan
from napari_lungai.models.inference import InferenceRunner
from napari_lungai.models.inputs.scan_resampling import resample_scan
from napari_lungai.models.networks.anatomy import FINE_SPACING_MM, MASS_CHANNEL
from napari_lungai.pipeline.stages.lung_segmentation import (
    ChestSegmentation,
    predict_anatomy,
    segment_chest,
)
from napari_lungai.pipeline.stages.nodule_segmentation import (
    DEFAULT_DIAMETER_MM,
    NO_CLICKS,
    CorrectionClicks,
    NoduleSegmentation,
    segment_nodule,
)
from napari_lungai.pipeline.stages.satellite_nodules import (
    MAX_SATELLITE_DIAMETER_MM,
    is_satellite,
    is_surrounded_by_lung,
)

MAX_CLICK_DISTANCE_MM = 2.0
MIN_AGREEMENT_DICE = 0.65
MIN_PROPOSAL_MM3 = 4200
"""A sphere of 20 mm, the smallest lesion that the network is trained to call a mass."""
CONTEXT_MM = 40.0
MASK_MARGIN_MM = 10.0
FINE_WEIGHT = 0.8
"""The 2 mm pass sees the margin better, and the 4 mm pass the surrounding anatomy."""
RANGE_LEVEL = 0.4
"""The `LogitMap` levels, below and above 0, of the smallest and largest plausible mask."""

_MASSES_BY_SCAN: WeakKeyDictionary[Scan, tuple[InferenceRunner, list["MassSegmentation"]]]
_MASSES_BY_SCAN = WeakKeyDictionary()
_LOCKS_BY_SCAN: WeakKeyDictionary[Scan, Lock] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class MassSegmentation:
    """One mass: its logits (z, y, x) on `geometry`, a crop of the scan's grid.

    `mean_logit` is over the mass, and serves as its detection score.
    """

    logits: NDArray[np.float32] = field(repr=False)
    geometry: Geometry
    seed_lps_mm: FloatArray
    mean_logit: float
    clicks: CorrectionClicks = NO_CLICKS

    @cached_property
    def logit_map(self) -> LogitMap:
        """The logits, ready to be thresholded at any level."""
        include, exclude = self.clicks.include_lps_mm, self.clicks.exclude_lps_mm
        return LogitMap.from_prediction(
            self.seed_lps_mm, self.logits, self.geometry, include, exclude
        )

    @cached_property
    def mask(self) -> Mask:
        """The mass at the network's own threshold."""
        return self.logit_map.to_mask()

    @property
    def is_nodule(self) -> bool:
        """Whether the lesion is too small to be called a mass."""
        return self.mask.diameter_mm <= MAX_NODULE_DIAMETER_MM

    @property
    def volume_range_mm3(self) -> tuple[float, float]:
        """The volumes of the smallest and the largest plausible mask."""
        smallest, largest = map(self.logit_map.to_mask, (-RANGE_LEVEL, RANGE_LEVEL))
        return smallest.volume_mm3, largest.volume_mm3


def segment_masses(
    scan: Scan, chest: ChestSegmentation, network: InferenceRunner
) -> list[MassSegmentation]:
    """Return the masses in the lungs of `chest`, largest first."""
    components, _ = ndimage.label((chest.mass_logits > 0) & chest.lung_mask)
    volumes_mm3 = np.bincount(components.ravel())[1:] * chest.geometry.voxel_volume_mm3
    masses: list[MassSegmentation] = []
    for index in np.argsort(-volumes_mm3)[: np.count_nonzero(volumes_mm3 >= MIN_PROPOSAL_MM3)]:
        points_lps_mm = chest.geometry.to_lps_mm(np.argwhere(components == index + 1))
        mass = _refine_mass(scan, points_lps_mm, chest, network)
        if mass and not any(known.mask.contains_points(mass.seed_lps_mm) for known in masses):
            masses.append(mass)
    _MASSES_BY_SCAN[scan] = network, masses
    return masses


def get_masses(scan: Scan, network: InferenceRunner) -> list[MassSegmentation]:
    """Return the masses of `scan`, segmenting it only if `network` has not done so yet."""
    with _LOCKS_BY_SCAN.setdefault(scan, Lock()):
        last_network, masses = _MASSES_BY_SCAN.get(scan, (None, []))
        if last_network is network:
            return masses
        return segment_masses(scan, segment_chest(scan, network), network)


def find_mass_at(
    scan: Scan,
    masses: Sequence[MassSegmentation],
    point_lps_mm: FloatArray,
    diameter_mm: float | None,
    ensemble: InferenceRunner,
) -> MassSegmentation | None:
    """Return the mass of over 30 mm at or within 2 mm of the point, unless a satellite is there.

    `diameter_mm` is that of the lesion at the point, or None if it has no mask yet.
    """
    mass = _find_nearby_mass(masses, point_lps_mm)
    if mass is None:
        return None
    if diameter_mm is None:
        if not is_surrounded_by_lung(point_lps_mm, scan):
            return mass
        diameter_mm = DEFAULT_DIAMETER_MM
    if diameter_mm > MAX_SATELLITE_DIAMETER_MM:
        return mass
    nodule = segment_nodule(scan, point_lps_mm, diameter_mm, ensemble).mask
    is_on_nodule = nodule.compute_distance_mm(point_lps_mm) <= MAX_CLICK_DISTANCE_MM
    return None if is_on_nodule and is_satellite(nodule, mass.mask, scan) else mass


def _find_nearby_mass(
    masses: Sequence[MassSegmentation], point_lps_mm: FloatArray
) -> MassSegmentation | None:
    for mass in masses:
        if mass.is_nodule or not mass.geometry.contains_points(point_lps_mm):
            continue
        is_near = mass.mask.compute_distance_mm(point_lps_mm) <= MAX_CLICK_DISTANCE_MM
        if is_near or mass.mask.contains_points(point_lps_mm):
            return mass
    return None


def sharpen_mass(
    scan: Scan,
    mass: MassSegmentation,
    ensemble: InferenceRunner,
    clicks: CorrectionClicks = NO_CLICKS,
) -> NoduleSegmentation | MassSegmentation:
    """Return the nodule network's segmentation of `mass` if the two agree, and else `mass`.

    The nodule network follows a margin against lung more closely, but it can leak into the chest
    wall or stop at part of a large mass.
    """
    center_lps_mm = mass.mask.center_lps_mm
    nodule = segment_nodule(scan, center_lps_mm, mass.mask.diameter_mm, ensemble, clicks)
    voxel_count = nodule.mask.voxels.sum() + mass.mask.voxels.sum()
    if 2 * mass.mask.count_shared_voxels(nodule.mask) >= MIN_AGREEMENT_DICE * voxel_count:
        return nodule
    if mass.geometry.contains_points(clicks.include_lps_mm).all():
        return replace(mass, clicks=clicks)
    return nodule


def _refine_mass(
    scan: Scan, points_lps_mm: FloatArray, chest: ChestSegmentation, network: InferenceRunner
) -> MassSegmentation | None:
    """Segment the proposal at `points_lps_mm` again at 2 mm; return None if it disappears."""
    grid = scan.geometry.to_isotropic(FINE_SPACING_MM)
    grid = grid.crop_to_box(grid.compute_bounding_box(points_lps_mm, CONTEXT_MM))
    hu = resample_scan(scan, grid, network.device)
    logits = FINE_WEIGHT * predict_anatomy(hu, FINE_SPACING_MM, network)[MASS_CHANNEL]
    logits += (1 - FINE_WEIGHT) * resample_volume(chest.mass_logits, chest.geometry, grid)
    components, _ = ndimage.label(logits > 0)
    labels = components[tuple(grid.find_nearest_voxel(points_lps_mm).T)]
    if np.count_nonzero(labels) < len(labels) / 4:
        return None
    is_mass = components == np.bincount(labels[labels > 0]).argmax()
    seed_zyx = np.argwhere(is_mass)[logits[is_mass].argmax()]
    corners_zyx = np.transpose([(side.start, side.stop - 1) for side in find_bounding_box(is_mass)])
    box = scan.geometry.compute_bounding_box(grid.to_lps_mm(corners_zyx), MASK_MARGIN_MM)
    crop = scan.geometry.crop_to_box(box)
    return MassSegmentation(
        resample_volume(logits, grid, crop),
        crop,
        grid.to_lps_mm(seed_zyx),
        float(logits[is_mass].mean()),
    )
