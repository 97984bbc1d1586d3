"""Read LIDC-IDRI annotation files: each radiologist's contours, ratings and point marks."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from skimage.draw import polygon

from napari_lungai.core.errors import InvalidFileError
from napari_lungai.core.geometry import Geometry, reorient_volume
from napari_lungai.core.mask import Mask

MAX_XML_BYTES = 50_000_000
MAX_RATING_BY_CHARACTERISTIC = {
    "subtlety": 5,
    "internalStructure": 4,
    "calcification": 6,
    "sphericity": 5,
    "margin": 5,
    "lobulation": 5,
    "spiculation": 5,
    "texture": 5,
    "malignancy": 5,
}
"""Every scale starts at 1."""


@dataclass(frozen=True)
class LidcAnnotation:
    """One mark. A mark without a contour has a one-voxel mask and a `point_type`."""

    mask: Mask
    ratings: dict[str, int] = field(default_factory=dict)
    point_type: str | None = None


def read_annotated_series_uid(path: Path) -> str | None:
    """Return the CT series that `path` annotates, or None, as for LIDC's radiographs."""
    root = _parse_xml_root(path)
    uid = root.findtext("{*}ResponseHeader/{*}SeriesInstanceUid")
    return uid.strip() if uid and root.find("{*}readingSession") is not None else None


def read_reading_sessions(path: Path, geometry: Geometry) -> list[list[LidcAnnotation]]:
    """Read each radiologist's marks, with masks in the canonical orientation of a scan.

    `geometry` is the source grid, whose rows and columns are those of the DICOM images.
    """
    try:
        sessions = _parse_xml_root(path).iterfind("{*}readingSession")
        return [_parse_session(session, geometry) for session in sessions]
    except (ValueError, TypeError) as error:
        raise InvalidFileError(
            f"{path} has a mark that is incomplete or off its scan; check for missing slices."
        ) from error


def _parse_session(session: Element, geometry: Geometry) -> list[LidcAnnotation]:
    nodules = session.iterfind("{*}unblindedReadNodule[{*}roi]")
    non_nodules = session.iterfind("{*}nonNodule[{*}locus]")
    return [
        *(_parse_nodule(nodule, geometry) for nodule in nodules),
        *(_parse_non_nodule(non_nodule, geometry) for non_nodule in non_nodules),
    ]


def _parse_xml_root(path: Path) -> Element:
    if path.stat().st_size > MAX_XML_BYTES:
        raise InvalidFileError(
            f"{path} is over {MAX_XML_BYTES // 10**6} MB, the limit for LIDC XML; move it away."
        )
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InvalidFileError(
            f"{path} is cut short or not XML ({error}); download it again."
        ) from error


def _parse_nodule(nodule: Element, geometry: Geometry) -> LidcAnnotation:
    rois = nodule.findall("{*}roi")
    contours_zyx = [_parse_indices_zyx(roi, "edgeMap", geometry) for roi in rois]
    points_zyx = np.concatenate(contours_zyx)
    if len(points_zyx) == 1:
        mask = _build_canonical_mask(points_zyx, geometry)
        return LidcAnnotation(mask, point_type="nodule under 3 mm")
    indices_zyx = _fill_contours(rois, contours_zyx)
    if not len(indices_zyx):  # the contours enclose no pixel
        indices_zyx = points_zyx
    return LidcAnnotation(_build_canonical_mask(indices_zyx, geometry), _parse_ratings(nodule))


def _fill_contours(rois: list[Element], contours_zyx: list[NDArray[np.intp]]) -> NDArray[np.intp]:
    """Return the ZYX indices inside the inclusion contours and outside the exclusion contours."""
    points_zyx = np.concatenate(contours_zyx)
    offset_zyx = points_zyx.min(axis=0)
    is_included = np.zeros(points_zyx.max(axis=0) - offset_zyx + 1, bool)
    is_excluded = np.zeros_like(is_included)
    for roi, contour_zyx in zip(rois, contours_zyx, strict=True):
        z, y, x = (contour_zyx - offset_zyx).T
        is_inside = np.zeros(is_included.shape[1:], bool)
        is_inside[polygon(y, x, is_inside.shape)] = True
        # Both kinds of contour lie on the first pixels that are not part of the nodule.
        if roi.findtext("{*}inclusion", "TRUE").strip().upper() == "TRUE":
            is_inside[y, x] = False
            is_included[z[0]] |= is_inside
        else:
            is_inside[y, x] = True
            is_excluded[z[0]] |= is_inside
    indices_zyx: NDArray[np.intp] = np.argwhere(is_included & ~is_excluded) + offset_zyx
    return indices_zyx


def _parse_ratings(nodule: Element) -> dict[str, int]:
    """Return the characteristics that have a rating within their scale."""
    ratings = {}
    for name, max_rating in MAX_RATING_BY_CHARACTERISTIC.items():
        text = nodule.findtext(f"{{*}}characteristics/{{*}}{name}", "").strip()
        if text and 1 <= int(text) <= max_rating:
            ratings[name] = int(text)
    return ratings


def _parse_non_nodule(mark: Element, geometry: Geometry) -> LidcAnnotation:
    return LidcAnnotation(
        _build_canonical_mask(_parse_indices_zyx(mark, "locus", geometry), geometry),
        point_type="non-nodule",
    )


def _parse_indices_zyx(parent: Element, tag: str, geometry: Geometry) -> NDArray[np.intp]:
    z_mm = float(parent.findtext("{*}imageZposition", ""))
    z = round(geometry.to_index_zyx([*geometry.origin_lps_mm[:2], z_mm])[0])
    points_zyx = [
        [z, *(round(float(point.findtext(f"{{*}}{axis}Coord", ""))) for axis in "yx")]
        for point in parent.iterfind(f"{{*}}{tag}")
    ]
    indices = np.reshape(points_zyx, (-1, 3))
    if not points_zyx or (indices < 0).any() or (indices >= geometry.shape_zyx).any():
        raise ValueError(f"{tag} is empty or outside shape_zyx={geometry.shape_zyx}")
    return indices


def _build_canonical_mask(indices_zyx: NDArray[np.intp], geometry: Geometry) -> Mask:
    mask = Mask.from_indices(indices_zyx, geometry)
    return Mask(*reorient_volume(mask.voxels, mask.geometry))
