"""One DICOM series, and the choice of a study's default series."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.dataset import FileDataset

from napari_lungai.core.geometry import FloatArray
from napari_lungai.io.dicom.grouping import (
    StudyKey,
    compute_slice_offsets_mm,
    find_normal_axis,
    get_study_key,
    has_hounsfield_units,
    is_ct_slice,
    parse_numeric_tag,
    parse_slice_thickness_mm,
)
from napari_lungai.io.dicom.image import DicomImage, read_dicom_header
from napari_lungai.io.dicom.scan_header import get_tag_text, parse_scan_header
from napari_lungai.io.dicom.series_description import is_possibly_chest, is_projection

MIN_COVERAGE_FRACTION = 0.7
"""The fraction of the longest candidate's extent that the default series must cover."""
SUFFICIENT_COVERAGE_MM = 250
"""An extent that suffices for a chest, however long the other candidates are."""
MIN_WIDTH_FRACTION = 0.9
"""The fraction of the widest candidate's field of view that the default series must have."""
SUFFICIENT_WIDTH_MM = 270
"""A field of view that can hold both lungs. Cardiac and one-lung fields are 250 mm or less."""
_PLANE_BY_NORMAL_AXIS = ("sagittal", "coronal", "axial")


@dataclass(frozen=True, eq=False)
class DicomSeries:
    """One stack of images, in no particular order.

    Attributes:
        key: The Series Instance UID, with the suffix -2, -3 and so on for further stacks under it.
        images: The slices or frames.
        excluded_images: Images with the same UID that belong to no stack.
    """

    key: str
    images: tuple[DicomImage, ...]
    excluded_images: tuple[DicomImage, ...] = ()

    @cached_property
    def header(self) -> FileDataset:
        """The full header of the first image, read on first use."""
        return read_dicom_header(self.images[0].file)

    @property
    def uid(self) -> str:
        return self.images[0].get_tag("SeriesInstanceUID")

    @property
    def modality(self) -> str:
        return self.images[0].get_tag("Modality") or "unknown"

    @property
    def study_key(self) -> StudyKey:
        return get_study_key(self.images[0])

    @property
    def description(self) -> str:
        return get_tag_text(self.header, "SeriesDescription") or ""

    @property
    def is_ct(self) -> bool:
        return is_ct_slice(self.images[0])

    @cached_property
    def directories(self) -> set[Path]:
        """The directories that hold the series' files."""
        return {image.file.directory for image in self.images}

    @cached_property
    def slice_offsets_mm(self) -> FloatArray:
        """The distinct slice positions along the normal, in ascending order."""
        return np.unique(compute_slice_offsets_mm(self.images).round(2))

    @property
    def extent_mm(self) -> float:
        """The distance from the first slice to the last."""
        return float(np.ptp(self.slice_offsets_mm))

    @property
    def slice_spacing_mm(self) -> float:
        """The median distance between slices; infinite if there is only one position."""
        if len(self.slice_offsets_mm) < 2:
            return np.inf
        return float(np.median(np.diff(self.slice_offsets_mm)))

    @property
    def plane(self) -> str:
        return _PLANE_BY_NORMAL_AXIS[find_normal_axis(self.images[0])]

    @property
    def undated_summary(self) -> str:
        """A summary without a date or free text, which may therefore be stored with results."""
        noun = "images" if len(self.images) > 1 else "image"
        parts = [f"{len(self.images)} {self.modality} {noun}"]
        if self.is_ct and self.slice_spacing_mm < np.inf:
            parts.append(f"{self.plane}, {self.slice_spacing_mm:.3g} mm")
        if "LOCALIZER" in self.images[0].get_tag("ImageType"):
            parts.append("localizer")
        return ", ".join(parts)

    @property
    def summary(self) -> str:
        """A summary for display only: the description is free text, which may name the patient."""
        study_date = parse_scan_header(self.header).study_date
        parts = (self.undated_summary, self.description, study_date)
        return ", ".join(str(part) for part in parts if part)


class _Suitability(NamedTuple):
    """The criteria for measuring nodules, in descending priority. Greater is better."""

    has_hounsfield_units: bool
    is_axial: bool
    is_possibly_chest: bool
    is_not_projection: bool


class _ResolutionRank(NamedTuple):
    """The tie-breakers among suitable series, in descending priority. Smaller is better."""

    effective_thickness_mm: float
    spacing_mm: float
    is_derived: bool
    negated_image_count: int


def select_default_series(series: list[DicomSeries]) -> DicomSeries:
    """Return the thinnest of the axial series in HU that cover the chest and are no projection."""
    if len(series) == 1:
        return series[0]
    best_suitability = max(map(_assess_suitability, series))
    suitable_series = [item for item in series if _assess_suitability(item) == best_suitability]
    max_extent_mm = max(item.extent_mm for item in suitable_series)
    min_extent_mm = min(MIN_COVERAGE_FRACTION * max_extent_mm, SUFFICIENT_COVERAGE_MM)
    candidates = [item for item in suitable_series if item.extent_mm >= min_extent_mm]
    max_width_mm = max(map(_compute_field_width_mm, candidates))
    min_width_mm = min(MIN_WIDTH_FRACTION * max_width_mm, SUFFICIENT_WIDTH_MM)
    candidates = [item for item in candidates if _compute_field_width_mm(item) >= min_width_mm]
    return min(candidates, key=_rank_resolution)


def _compute_field_width_mm(series: DicomSeries) -> float:
    """Return the width of the field of view, or 0 if the tags do not give it."""
    (column_count,) = parse_numeric_tag(series.images[0], "Columns", 1)
    _, column_spacing_mm = parse_numeric_tag(series.images[0], "PixelSpacing", 2)
    return abs(float(np.nan_to_num(column_count * column_spacing_mm)))


def _assess_suitability(series: DicomSeries) -> _Suitability:
    first_image = series.images[0]
    body_part = get_tag_text(series.header, "BodyPartExamined") or ""
    return _Suitability(
        has_hounsfield_units=has_hounsfield_units(first_image),
        is_axial=series.plane == "axial",
        is_possibly_chest=is_possibly_chest(series.description, body_part),
        is_not_projection=not is_projection(series.description, first_image.get_tag("ImageType")),
    )


def _rank_resolution(series: DicomSeries) -> _ResolutionRank:
    first_image = series.images[0]
    thickness_mm = parse_slice_thickness_mm(first_image)
    return _ResolutionRank(
        effective_thickness_mm=round(max(series.slice_spacing_mm, thickness_mm), 1),
        spacing_mm=round(series.slice_spacing_mm, 1),
        is_derived="ORIGINAL" not in first_image.get_tag("ImageType"),
        negated_image_count=-len(series.images),
    )
