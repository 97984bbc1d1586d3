"""The binary mask of one nodule, and its measurements."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from napari_lungai.core.geometry import BoundingBox, FloatArray, Geometry
from napari_lungai.core.image_processing import calipers
from napari_lungai.core.image_processing.resampling import resample_volume

SAME_NODULE_MIN_OVERLAP = 0.25
"""The fraction of the smaller of two masks that must lie in the larger for them to match."""
CONNECTIVITY_26 = np.ones((3, 3, 3), bool)
"""The structuring element under which voxels that share a face, edge or corner are connected."""
_POSITION_TOLERANCE_MM = 0.01
_MIN_RUN_LABELING_VOXEL_COUNT = 100_000


class _Components(NamedTuple):
    total: int
    largest_voxels: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Mask:
    """A non-empty set of voxels of a scan's grid, cropped to their bounding box.

    Methods that combine two masks require both to be crops of the same grid.

    Attributes:
        voxels: A boolean array in z, y, x order.
        geometry: The geometry of the cropped array, not of the whole scan.
    """

    voxels: NDArray[np.bool_] = field(repr=False)
    geometry: Geometry

    @classmethod
    def from_voxels(cls, voxels: NDArray[np.bool_], geometry: Geometry) -> "Mask":
        """Crop a boolean array on `geometry`, with at least one true voxel, to a mask."""
        box = find_bounding_box(voxels)
        return cls(voxels[box].copy(), geometry.crop_to_box(box))

    @classmethod
    def from_indices(cls, indices_zyx: NDArray[np.intp], geometry: Geometry) -> "Mask":
        """Build a mask from voxel indices of shape (n, 3) into `geometry`."""
        start_zyx = indices_zyx.min(axis=0)
        stop_zyx = indices_zyx.max(axis=0) + 1
        voxels = np.zeros(stop_zyx - start_zyx, bool)
        voxels[tuple((indices_zyx - start_zyx).T)] = True
        return cls(voxels, geometry.crop_to_box(_build_box(start_zyx, stop_zyx)))

    @classmethod
    def from_fractions(cls, fractions: NDArray[np.floating], geometry: Geometry) -> "Mask":
        """Binarize partial-volume `fractions` (0 to 1) so that the total volume is preserved.

        The `round(fractions.sum())` voxels with the highest fractions are kept. The volume is thus
        exact to half a voxel, whereas a fixed threshold can be off by a whole slice.
        """
        voxel_count = max(1, round(fractions.sum()))
        partial_fractions = fractions[(fractions > 0) & (fractions < 1)]
        partial_count = voxel_count - np.count_nonzero(fractions >= 1)
        threshold = fractions.max()
        if 0 < partial_count <= len(partial_fractions):
            threshold = np.partition(partial_fractions, -partial_count)[-partial_count]
        voxels = fractions > threshold
        tied_indices = np.flatnonzero(fractions == threshold)
        voxels.flat[tied_indices[: voxel_count - np.count_nonzero(voxels)]] = True
        return cls.from_voxels(voxels, geometry)

    def get_box_in_grid(self, geometry: Geometry) -> BoundingBox:
        """Return the index ranges that `voxels` occupies in `geometry`, which must contain it."""
        start_zyx = geometry.find_nearest_voxel(self.geometry.origin_lps_mm)
        return _build_box(start_zyx, start_zyx + self.voxels.shape)

    def contains_points(self, points_lps_mm: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each point, of shape (3,) or (n, 3), lies in a voxel of the mask."""
        is_in_box = self.geometry.contains_points(points_lps_mm)
        indices_zyx = self.geometry.find_nearest_voxel(points_lps_mm)
        return np.asarray(is_in_box & self.voxels[tuple(indices_zyx.T)])

    def compute_distance_mm(self, point_lps_mm: FloatArray) -> float:
        """Return the distance from a point to the nearest voxel centre of the mask."""
        return float(np.linalg.norm(self.points_lps_mm - point_lps_mm, axis=1).min())

    def count_shared_voxels(self, other: "Mask") -> int:
        return int(np.count_nonzero(self.voxels & other.paste_into_grid(self.geometry)))

    def is_near(self, other: "Mask") -> bool:
        """Return whether the bounding spheres intersect: a fast necessary test for overlap."""
        distance_mm = np.linalg.norm(self.center_lps_mm - other.center_lps_mm)
        radius_sum_mm = self.bounding_radius_mm + other.bounding_radius_mm
        return bool(distance_mm <= radius_sum_mm + _POSITION_TOLERANCE_MM)

    @cached_property
    def bounding_radius_mm(self) -> float:
        """The distance from the centroid to the farthest voxel centre."""
        hull_lps_mm = self.geometry.to_lps_mm(calipers.find_run_ends(self.voxels, axis=2))
        return float(np.linalg.norm(hull_lps_mm - self.center_lps_mm, axis=1).max())

    def is_same_nodule(self, other: "Mask") -> bool:
        """Return whether at least `SAME_NODULE_MIN_OVERLAP` of the smaller lies in the larger."""
        if not self.is_near(other):
            return False
        smaller, larger = sorted((self, other), key=lambda mask: mask.volume_mm3)
        overlap = larger.contains_points(smaller.points_lps_mm).mean()
        return bool(overlap >= SAME_NODULE_MIN_OVERLAP)

    def is_touching(self, other: "Mask") -> bool:
        """Return whether the masks overlap or have 26-connected neighbouring voxels."""
        smaller, larger = sorted((self, other), key=lambda mask: mask.voxels.size)
        padded_box = tuple(slice(-1, size + 1) for size in smaller.voxels.shape)
        padded_geometry = smaller.geometry.crop_to_box(padded_box)
        neighborhood = ndimage.maximum_filter(np.pad(smaller.voxels, 1), size=3)
        return bool((neighborhood & larger.paste_into_grid(padded_geometry)).any())

    def union(self, other: "Mask", geometry: Geometry) -> "Mask":
        """Return the union of the two masks. `geometry` is the scan's grid."""
        corners_lps_mm = np.vstack([self.corners_lps_mm, other.corners_lps_mm])
        box = geometry.compute_bounding_box(corners_lps_mm, margin_mm=0)
        union_geometry = geometry.crop_to_box(box)
        voxels = self.paste_into_grid(union_geometry) | other.paste_into_grid(union_geometry)
        return Mask(voxels, union_geometry)

    def subtract_mask(self, other: "Mask") -> "Mask | None":
        """Return this mask without the voxels of `other`, or None if no voxel remains."""
        intersection = self.voxels & other.paste_into_grid(self.geometry)
        if not intersection.any():
            return self
        remainder = self.voxels & ~intersection
        return Mask.from_voxels(remainder, self.geometry) if remainder.any() else None

    def intersect_mask(self, other: "Mask") -> "Mask | None":
        """Return the voxels that both masks contain, or None if there are none."""
        intersection = self.voxels & other.paste_into_grid(self.geometry)
        return Mask.from_voxels(intersection, self.geometry) if intersection.any() else None

    def resample_fractions(self, target_geometry: Geometry) -> NDArray[np.float32]:
        """Return the fraction of each voxel of `target_geometry` that lies inside the mask."""
        # Resampling repeats the border values, so the mask gets a border of zeros.
        padded_voxels = np.pad(self.voxels, 1).astype(np.float32)
        padded_box = tuple(slice(-1, size + 1) for size in self.voxels.shape)
        padded_geometry = self.geometry.crop_to_box(padded_box)
        return resample_volume(padded_voxels, padded_geometry, target_geometry)

    def paste_into_grid(self, target_geometry: Geometry) -> NDArray[np.bool_]:
        """Return the mask as an array on another crop of the scan's grid, clipped to that crop."""
        shape_zyx = target_geometry.shape_zyx
        offset_zyx = np.rint(target_geometry.to_index_zyx(self.geometry.origin_lps_mm)).astype(int)
        start_zyx = offset_zyx.clip(0, shape_zyx)
        stop_zyx = (offset_zyx + self.voxels.shape).clip(0, shape_zyx)
        voxels = np.zeros(shape_zyx, bool)
        if (stop_zyx > start_zyx).all():
            source_box = _build_box(start_zyx - offset_zyx, stop_zyx - offset_zyx)
            voxels[_build_box(start_zyx, stop_zyx)] = self.voxels[source_box]
        return voxels

    @property
    def corners_lps_mm(self) -> FloatArray:
        """The centres of the first and the last voxel of the bounding box; shape (2, 3)."""
        last_index_zyx = np.subtract(self.voxels.shape, 1)
        return self.geometry.to_lps_mm(np.stack([np.zeros(3), last_index_zyx]))

    def cut_smaller_part(self, point_lps_mm: FloatArray, normal_lps: FloatArray) -> "Mask | None":
        """Cut the mask with a plane and return the smaller part, or None if the plane misses."""
        is_above_plane = (self.points_lps_mm - point_lps_mm) @ normal_lps > 0
        voxels = self.voxels.copy()
        voxels[self.voxels] = is_above_plane if is_above_plane.mean() <= 0.5 else ~is_above_plane
        return Mask.from_voxels(voxels, self.geometry) if voxels.any() else None

    def has_same_voxels(self, other: "Mask") -> bool:
        """Return whether the two masks have the same shape at the same position."""
        offset_mm = np.subtract(self.geometry.origin_lps_mm, other.geometry.origin_lps_mm)
        has_same_origin = bool(np.abs(offset_mm).max() < _POSITION_TOLERANCE_MM)
        return has_same_origin and np.array_equal(self.voxels, other.voxels)

    @cached_property
    def points_lps_mm(self) -> FloatArray:
        """The voxel centres; shape (n, 3)."""
        return self.geometry.to_lps_mm(np.argwhere(self.voxels))

    @cached_property
    def center_lps_mm(self) -> FloatArray:
        """The centroid; shape (3,)."""
        counts_yx = self.voxels.sum(axis=0, dtype=np.int32)
        profiles = (self.voxels.sum(axis=(1, 2)), counts_yx.sum(axis=1), counts_yx.sum(axis=0))
        center_zyx = [np.average(np.arange(len(counts)), weights=counts) for counts in profiles]
        return self.geometry.to_lps_mm(center_zyx)

    @cached_property
    def volume_mm3(self) -> float:
        return int(np.count_nonzero(self.voxels)) * self.geometry.voxel_volume_mm3

    @property
    def diameter_mm(self) -> float:
        """The diameter of the sphere with the same volume, as in LUNA16."""
        return float(np.cbrt(6 * self.volume_mm3 / np.pi))

    @property
    def component_count(self) -> int:
        """The number of 26-connected components."""
        return self._components.total

    @property
    def largest_component_voxels(self) -> NDArray[np.bool_]:
        """The largest 26-connected component, as an array of the shape of `voxels`."""
        return self._components.largest_voxels

    @cached_property
    def _components(self) -> _Components:
        labels, component_count = label_components(self.voxels)
        if component_count == 1:
            return _Components(1, self.voxels)
        largest_label = np.bincount(labels[self.voxels]).argmax()
        return _Components(component_count, labels == int(largest_label))

    @cached_property
    def axial_diameters_mm(self) -> tuple[float, float]:
        """The largest component's long and short axis in an axial slice."""
        return self.measure_diameters_mm(normal_axis=0)

    def measure_diameters_mm(self, normal_axis: int) -> tuple[float, float]:
        """Return the largest component's longest in-slice diameter and the width across it, in mm.

        `normal_axis` selects the slices: 0 for axial, 1 for coronal, 2 for sagittal.
        """
        return calipers.measure_diameters_mm(
            self.find_widest_slices(normal_axis), self.geometry.spacing_zyx_mm, normal_axis
        )

    def find_widest_slices(self, normal_axis: int) -> list[NDArray[np.intp]]:
        """Return `calipers.find_widest_slices` of the largest component, computed once."""
        if normal_axis not in self._widest_slices:
            self._widest_slices[normal_axis] = calipers.find_widest_slices(
                self.largest_component_voxels, self.geometry.spacing_zyx_mm, normal_axis
            )
        return self._widest_slices[normal_axis]

    @cached_property
    def _widest_slices(self) -> dict[int, list[NDArray[np.intp]]]:
        return {}


def label_components(
    voxels: NDArray[np.bool_], is_fully_connected: bool = True
) -> tuple[NDArray[np.int32], int]:
    """Return what `ndimage.label` does, for 26-connectivity or else for 6-connectivity.

    A large array is labelled by its runs along x, which on a mass is several times faster.
    """
    if voxels.size < _MIN_RUN_LABELING_VOXEL_COUNT:
        labels, count = ndimage.label(voxels, CONNECTIVITY_26 if is_fully_connected else None)
        return labels, count
    from scipy.sparse import coo_array, csgraph  # slow to import

    padded = np.pad(voxels, ((0, 0), (0, 1), (0, 1)))  # so that rows and slices do not touch
    run_bounds = np.flatnonzero(np.diff(padded.ravel(), prepend=False))
    starts, stops = run_bounds[::2], run_bounds[1::2]
    row_size = padded.shape[2]
    slice_size = padded[0].size
    row_offsets = [row_size, slice_size]
    if is_fully_connected:
        row_offsets += [slice_size - row_size, slice_size + row_size]
    reach = int(is_fully_connected)
    edges = []
    for offset in row_offsets:
        # Each run touches a contiguous range of the runs in the row at `offset`.
        first_runs = np.searchsorted(stops, starts + offset - reach, side="right")
        counts = np.searchsorted(starts, stops + offset + reach) - first_runs
        sources = np.repeat(np.arange(len(starts)), counts)
        ranks = np.arange(len(sources)) - (np.cumsum(counts) - counts)[sources]
        edges.append((sources, first_runs[sources] + ranks))
    pairs = np.hstack(edges)
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(starts),) * 2)
    count, run_labels = csgraph.connected_components(graph, directed=False)
    values = np.zeros(len(run_bounds) + 1, np.int32)
    values[1::2] = run_labels + 1
    labels = np.repeat(values, np.diff(run_bounds, prepend=0, append=padded.size))
    return labels.reshape(padded.shape)[:, :-1, :-1], count


def find_bounding_box(voxels: NDArray[np.bool_], margin_voxels: int = 0) -> BoundingBox:
    """Return the box of the true voxels plus a margin, clipped to the array. One must be true."""
    box = []
    projection: Any = voxels
    for size in voxels.shape:
        (occupied_indices,) = projection.any(axis=tuple(range(1, projection.ndim))).nonzero()
        start = int(occupied_indices[0])
        stop = int(occupied_indices[-1]) + 1
        box.append(slice(max(start - margin_voxels, 0), min(stop + margin_voxels, size)))
        projection = projection[start:stop].any(axis=0)
    return tuple(box)


def _build_box(start_zyx: NDArray[np.intp], stop_zyx: NDArray[np.intp]) -> BoundingBox:
    return tuple(slice(start, stop) for start, stop in zip(start_zyx, stop_zyx, strict=True))
