"""Stage 2: running the detector over the lungs and merging its cells into candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from napari_lungai.core.geometry import BoundingBox, FloatArray, Geometry, to_tuple
from napari_lungai.core.mask import Mask
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.models.inference import InferenceRunner
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.models.networks.volume_detector import SIZE_MULTIPLE
from napari_lungai.pipeline.stages.lung_segmentation import LungRegion

MIN_SCORE = 0.2
LIKELY_SCORE = 0.5
"""Every detection from this score up becomes a candidate, however many there are."""
MIN_CANDIDATE_COUNT = 25
CANDIDATES_PER_LIKELY_DETECTION = 1.5
"""Less likely detections are added, best first, up to the higher of these two counts."""
COARSE_LEVEL_COUNT = 2
MIN_COARSE_SCORE = 0.9
MIN_COARSE_DIAMETER_VOXELS = 15.0
"""30 mm at the first coarse level. Smaller lesions are left to the next finer level."""
MAX_FULL_RESOLUTION_DIAMETER_MM = 36.0
"""A larger lesion exceeds the classifiers' field of view, and is shown to them at half size."""
MIN_MERGE_RADIUS_VOXELS = 4.0
MERGE_RADIUS_PER_DIAMETER = 0.6
MIN_SPLIT_WIDTH_MM = 200.0
"""A narrower search region is one lung or a crop, and is searched as one box."""


@dataclass(frozen=True)
class NoduleCandidate:
    """A possible nodule or mass. `fp_per_scan` is None without a calibration."""

    center_lps_mm: tuple[float, ...]
    diameter_mm: float
    probability: float
    is_half_resolution: bool = False
    fp_per_scan: float | None = None

    @classmethod
    def from_mask(cls, mask: Mask) -> "NoduleCandidate":
        """Return a candidate at `mask` whose probability is NaN, since no detector proposed it."""
        is_half_resolution = mask.diameter_mm > MAX_FULL_RESOLUTION_DIAMETER_MM
        return cls(to_tuple(mask.center_lps_mm), mask.diameter_mm, np.nan, is_half_resolution)

    def is_within_fp_rate(self, fp_per_scan: float) -> bool:
        """Return whether it is a finding at that rate or, without a calibration, at even odds."""
        if self.fp_per_scan is None:
            return self.probability >= 0.5
        return self.fp_per_scan <= fp_per_scan


def stack_centers_lps_mm(candidates: Sequence[NoduleCandidate]) -> FloatArray:
    """Return the candidates' centres, shape (n, 3)."""
    return np.reshape([candidate.center_lps_mm for candidate in candidates], (-1, 3))


def propose_candidates(
    volume: IsotropicVolume,
    lungs: LungRegion,
    detector: InferenceRunner,
    progress: Progress = NO_PROGRESS,
) -> list[NoduleCandidate]:
    """Return the detections that are worth classifying.

    The search is repeated at 2 and 4 mm, where a mass has the size in voxels of a nodule. That
    finds masses whose texture the anatomy network takes for consolidation.
    """
    detections = search_lungs(volume, lungs, detector, MIN_SCORE, progress)
    candidates = _to_candidates(detections[: count_candidates(detections[:, 4])], volume)
    for _ in range(COARSE_LEVEL_COUNT):
        volume = volume.half_resolution
        detections = search_lungs(volume, lungs, detector, MIN_COARSE_SCORE)
        is_large = detections[:, 3] > MIN_COARSE_DIAMETER_VOXELS
        candidates += _to_candidates(detections[is_large], volume)
    return candidates


def _to_candidates(detections: FloatArray, volume: IsotropicVolume) -> list[NoduleCandidate]:
    return [
        NoduleCandidate(
            to_tuple(volume.geometry.to_lps_mm(index_zyx)),
            diameter_voxels * volume.spacing_mm,
            score,
            is_half_resolution=volume.spacing_mm > 1,
        )
        for *index_zyx, diameter_voxels, score in detections.tolist()
    ]


def count_candidates(scores: ArrayLike) -> int:
    """Return how many of the best detections to keep, given all their `scores`."""
    likely_count = np.count_nonzero(np.asarray(scores) >= LIKELY_SCORE)
    return max(MIN_CANDIDATE_COUNT, int(CANDIDATES_PER_LIKELY_DETECTION * likely_count))


def search_lungs(
    volume: IsotropicVolume,
    lungs: LungRegion,
    detector: InferenceRunner,
    min_score: float,
    progress: Progress = NO_PROGRESS,
) -> FloatArray:
    """Return every detection above `min_score`, best first.

    Each row holds the (z, y, x) index in `volume`, the diameter in voxels and the score.
    """
    grid = volume.geometry
    boxes = _list_lung_boxes(grid, lungs)
    cells_by_box = []
    for index, box in enumerate(boxes):
        progress("Searching", index / len(boxes))
        predictions = detector(volume.image[box][None])[0]
        scores = predictions[:, 0].sigmoid()
        rows = torch.column_stack([predictions[:, 1:5], scores])[scores > min_score]
        corner = [side.start for side in box]
        cells_by_box.append(rows.cpu().numpy() + np.array([*corner, 0.0, 0.0]))
    cells = np.concatenate(cells_by_box)
    cells[:, :3] = cells[:, :3].clip(0, np.subtract(grid.shape_zyx, 1))
    return _merge_cells(cells[lungs.contains_points(grid.to_lps_mm(cells[:, :3]))])


def _list_lung_boxes(grid: Geometry, lungs: LungRegion) -> list[BoundingBox]:
    """Return one box for each side of the chest, which is less to search than one for both."""
    points_lps_mm = lungs.points_lps_mm
    x_mm = points_lps_mm[:, 0]
    sides = [points_lps_mm]
    if np.ptp(x_mm) >= MIN_SPLIT_WIDTH_MM:
        is_left = x_mm > (x_mm.min() + x_mm.max()) / 2
        sides = [points_lps_mm[~is_left], points_lps_mm[is_left]]
    margin_mm = max(lungs.geometry.spacing_xyz_mm) / 2
    return [_round_box_up(grid.compute_bounding_box(side, margin_mm), grid) for side in sides]


def _round_box_up(box: BoundingBox, grid: Geometry) -> BoundingBox:
    """Widen `box` to a size that the detector takes without padding, as far as `grid` allows."""
    ranges = []
    for axis_range, size in zip(box, grid.shape_zyx, strict=True):
        missing = (axis_range.start - axis_range.stop) % SIZE_MULTIPLE
        start = max(0, axis_range.start - missing // 2)
        ranges.append(slice(start, min(size, start + axis_range.stop - axis_range.start + missing)))
    return tuple(ranges)


def _merge_cells(cells: FloatArray) -> FloatArray:
    """Suppress non-maxima in 3D, averaging the spheres of the cells that point at one nodule."""
    tree = KDTree(cells[:, :3])
    is_merged = np.zeros(len(cells), bool)
    merged = []
    for index in np.argsort(-cells[:, 4], kind="stable"):
        if is_merged[index]:
            continue
        radius = max(MIN_MERGE_RADIUS_VOXELS, MERGE_RADIUS_PER_DIAMETER * cells[index, 3])
        neighbors = np.array(tree.query_ball_point(cells[index, :3], radius))
        neighbors = neighbors[~is_merged[neighbors]]
        is_merged[neighbors] = True
        weights = cells[neighbors, 4] ** 2
        merged.append([*(weights @ cells[neighbors, :4] / weights.sum()), cells[index, 4]])
    return np.reshape(merged, (-1, 5))
