"""Stage 4: one mask for each lesion, on the scan's grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_lungai.clinical.nodule import MAX_NODULE_DIAMETER_MM
from napari_lungai.core.findings import DEFAULT_FP_PER_SCAN
from napari_lungai.core.geometry import FloatArray, Geometry, to_tuple
from napari_lungai.core.mask import Mask
from napari_lungai.core.progress import Progress
from napari_lungai.core.scan import Scan
from napari_lungai.models.inference import InferenceRunner
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.pipeline.stages.candidate_detection import NoduleCandidate, stack_centers_lps_mm
from napari_lungai.pipeline.stages.mass_segmentation import (
    MassSegmentation,
    find_mass_at,
    sharpen_mass,
)
from napari_lungai.pipeline.stages.nodule_segmentation import (
    DEFAULT_DIAMETER_MM,
    NoduleSegmentation,
    segment_nodules,
)
from napari_lungai.pipeline.stages.patch_prediction import PatchPredictor
from napari_lungai.pipeline.stages.satellite_nodules import MAX_SATELLITE_DIAMETER_MM, is_satellite

MIN_MASS_CANDIDATE_DIAMETER_MM = 24.0
"""The detector underestimates masses, so a candidate above this size may turn out to be one."""
CENTER_TOLERANCE_MM = 1.5
"""A detection is well centered already, so its patch is not moved again for a single voxel."""


@dataclass(frozen=True)
class SegmentedCandidate:
    """A candidate with its mask, and the volumes of the smallest and largest plausible mask."""

    candidate: NoduleCandidate
    mask: Mask
    volume_range_mm3: tuple[float, float]

    def merge_part(self, part: "SegmentedCandidate", geometry: Geometry) -> "SegmentedCandidate":
        """Return the union of both masks, with the sum of their volume ranges less the overlap."""
        mask = self.mask.union(part.mask, geometry)
        fraction = mask.volume_mm3 / (self.mask.volume_mm3 + part.mask.volume_mm3)
        volume_range_mm3 = fraction * np.add(self.volume_range_mm3, part.volume_range_mm3)
        return SegmentedCandidate(self.candidate, mask, to_tuple(volume_range_mm3))

    def subtract_mask(self, other: Mask) -> "SegmentedCandidate":
        """Return the lesion without the voxels of the smaller `other`, its range scaled alike."""
        mask = self.mask.subtract_mask(other) or self.mask
        fraction = mask.volume_mm3 / self.mask.volume_mm3
        volume_range_mm3 = np.multiply(fraction, self.volume_range_mm3)
        return SegmentedCandidate(self.candidate, mask, to_tuple(volume_range_mm3))


def segment_points(
    scan: Scan,
    points_lps_mm: FloatArray,
    masses: Sequence[MassSegmentation],
    ensemble: InferenceRunner,
    progress: Progress,
) -> list[SegmentedCandidate]:
    """Return one lesion for each point, in order, with no probability yet."""
    point_masses = [find_mass_at(scan, masses, point, None, ensemble) for point in points_lps_mm]
    is_nodule = [mass is None for mass in point_masses]
    seeds = [(point, DEFAULT_DIAMETER_MM) for point in points_lps_mm[is_nodule]]
    nodules = segment_nodules(PatchPredictor(scan), seeds, ensemble, progress)
    lesions = []
    for mass in point_masses:
        segmentation = sharpen_mass(scan, mass, ensemble) if mass else next(nodules)
        lesions.append(_to_lesion(NoduleCandidate.from_mask(segmentation.mask), segmentation))
    return lesions


def segment_candidates(
    scan: Scan,
    masses: Sequence[SegmentedCandidate],
    candidates: Sequence[NoduleCandidate],
    fp_per_scan: float,
    ensemble: InferenceRunner,
    progress: Progress,
    volume: IsotropicVolume | None = None,
) -> tuple[list[SegmentedCandidate], list[NoduleCandidate]]:
    """Return `masses` and the candidates within `fp_per_scan`, segmented, and the other candidates.

    Both lists are sorted by descending probability. Candidates that turn out to be one lesion
    become one, with the best probability among them; a satellite nodule stays separate from its
    mass. `volume` saves resampling each patch.
    """
    candidates = sorted(candidates, key=lambda candidate: -candidate.probability)
    likely = [candidate for candidate in candidates if candidate.is_within_fp_rate(fp_per_scan)]

    predictor = PatchPredictor(scan, volume=volume)
    lesions = _LesionSet(masses, scan)
    segmented: dict[NoduleCandidate, SegmentedCandidate] = {}

    def segment_batch(batch: Sequence[NoduleCandidate]) -> None:
        seeds = [(np.array(item.center_lps_mm), item.diameter_mm) for item in batch]
        nodules = segment_nodules(predictor, seeds, ensemble, progress, CENTER_TOLERANCE_MM)
        segmented.update(zip(batch, map(_to_lesion, batch, nodules), strict=True))

    def segment_candidate(candidate: NoduleCandidate) -> SegmentedCandidate:
        if candidate not in segmented:
            segment_batch([candidate])
        return segmented[candidate]

    def is_further_mass(candidate: NoduleCandidate) -> bool:
        is_large = candidate.diameter_mm > MIN_MASS_CANDIDATE_DIAMETER_MM
        if not (is_large and _can_alter_other_masks(candidate)) or lesions.find_lesion_at(
            candidate
        ):
            return False
        return segment_candidate(candidate).mask.diameter_mm > MAX_NODULE_DIAMETER_MM

    def is_satellite_of(candidate: NoduleCandidate, lesion: SegmentedCandidate) -> bool:
        return (
            candidate.diameter_mm <= MAX_SATELLITE_DIAMETER_MM
            and lesion.mask.diameter_mm > MAX_NODULE_DIAMETER_MM
            and _can_alter_other_masks(candidate)
            and is_satellite(segment_candidate(candidate).mask, lesion.mask, scan)
        )

    segment_batch([item for item in _iter_separate(likely) if not lesions.find_lesion_at(item)])
    # Masses go first, so that a candidate on the margin of one cannot claim a part of it.
    likely.sort(key=lambda candidate: not is_further_mass(candidate))
    for candidate in likely:
        known = lesions.find_lesion_at(candidate)
        if known and not is_satellite_of(candidate, known):
            lesions.add_or_merge(replace(known, candidate=candidate))
        else:
            lesions.add_or_merge(segment_candidate(candidate))
    unlikely = [
        candidate
        for candidate in candidates
        if not candidate.is_within_fp_rate(fp_per_scan) and not lesions.find_lesion_at(candidate)
    ]
    return sorted(lesions.items, key=lambda lesion: -lesion.candidate.probability), unlikely


def _to_lesion(
    candidate: NoduleCandidate, segmentation: NoduleSegmentation | MassSegmentation
) -> SegmentedCandidate:
    return SegmentedCandidate(candidate, segmentation.mask, segmentation.volume_range_mm3)


def _iter_separate(candidates: Sequence[NoduleCandidate]) -> Iterator[NoduleCandidate]:
    """Yield the candidates outside the spheres of all earlier ones. Others rarely need a mask."""
    centers_lps_mm = stack_centers_lps_mm(candidates)
    radii_mm = np.array([candidate.diameter_mm / 2 for candidate in candidates])
    for index, candidate in enumerate(candidates):
        distances_mm = np.linalg.norm(centers_lps_mm[:index] - centers_lps_mm[index], axis=1)
        if (distances_mm > radii_mm[:index]).all():
            yield candidate


def _can_alter_other_masks(candidate: NoduleCandidate) -> bool:
    """Return False for an unlikely candidate, so that listing it changes no likely one's mask."""
    return candidate.is_within_fp_rate(DEFAULT_FP_PER_SCAN)


class _LesionSet:
    """Distinct lesions, with bounding spheres that limit each comparison to the nearby ones."""

    def __init__(self, lesions: Sequence[SegmentedCandidate], scan: Scan) -> None:
        self._scan = scan
        self.items = list(lesions)
        self._spheres = np.reshape([_compute_sphere(lesion.mask) for lesion in lesions], (-1, 4))

    def find_lesion_at(self, candidate: NoduleCandidate) -> SegmentedCandidate | None:
        """Return the first lesion whose mask contains the center of `candidate`."""
        for index in self._find_nearby_indices(np.array([*candidate.center_lps_mm, 0])):
            if self.items[index].mask.contains_points(candidate.center_lps_mm):
                return self.items[index]
        return None

    def add_or_merge(self, new_lesion: SegmentedCandidate) -> None:
        """Add `new_lesion` as a new lesion, a duplicate of a known one, or part of a mass."""
        can_alter_masks = _can_alter_other_masks(new_lesion.candidate)
        sphere = _compute_sphere(new_lesion.mask)
        for index in self._find_nearby_indices(sphere):
            known, mask = self.items[index], new_lesion.mask
            if can_alter_masks and is_satellite(mask, known.mask, self._scan):
                self.items[index] = known.subtract_mask(mask)
                continue
            if is_satellite(known.mask, mask, self._scan):
                new_lesion = new_lesion.subtract_mask(known.mask)
                continue
            best = max(known.candidate, new_lesion.candidate, key=lambda item: item.probability)
            if known.mask is mask or known.mask.is_same_nodule(mask):
                self.items[index] = replace(known, candidate=best)
                return
            joint_diameter_mm = np.cbrt(known.mask.diameter_mm**3 + mask.diameter_mm**3)
            is_mass = joint_diameter_mm > MAX_NODULE_DIAMETER_MM
            if can_alter_masks and is_mass and known.mask.is_touching(mask):
                # The union is added again, because it may now touch a further part.
                del self.items[index]
                self._spheres = np.delete(self._spheres, index, axis=0)
                union = known.merge_part(new_lesion, self._scan.geometry)
                self.add_or_merge(replace(union, candidate=best))
                return
        self.items.append(new_lesion)
        self._spheres = np.vstack([self._spheres, sphere])

    def _find_nearby_indices(self, sphere: FloatArray) -> list[int]:
        distances_mm = np.linalg.norm(self._spheres[:, :3] - sphere[:3], axis=1)
        return list(np.flatnonzero(distances_mm <= self._spheres[:, 3] + sphere[3]))


def _compute_sphere(mask: Mask) -> FloatArray:
    """Return the LPS center and the radius in mm of a sphere around `mask` and its neighbours."""
    voxel_diagonal_mm = np.linalg.norm(mask.geometry.spacing_xyz_mm)
    return np.array([*mask.center_lps_mm, mask.bounding_radius_mm + voxel_diagonal_mm])
