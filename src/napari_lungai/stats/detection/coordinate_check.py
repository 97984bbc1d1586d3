"""Detection of RAS coordinates in tables that should be LPS."""

import math

import numpy as np

from napari_lungai.core.errors import InvalidFileError
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.scan import Scan
from napari_lungai.core.tables.mark_table import MarkTable

RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_MATCH_RADIUS_MM = 4.0
_SEARCH_VOLUME_MM3 = 3e6
"""A small pair of lungs, so that the rate of chance matches is overestimated."""
_SIGNIFICANCE_LEVEL = 1e-3
_MIN_EXCESS_RATIO = 5
"""Marks cluster in symmetric anatomy, so chance matches exceed the uniform rate somewhat."""
_SHELL_THICKNESS_MM = 4.0
_MAX_AERATED_HU = -600
_MIN_CONTRAST_HU = 150


def check_coordinate_system(
    reference: MarkTable, marks: MarkTable, reference_name: str, marks_name: str
) -> None:
    """Raise `Refusal` if unmatched `reference` rows match `marks` once x and y are negated.

    The count of such rows is tested against chance, so a table that is only partly RAS is
    detected too. The values of `reference` are diameters.
    """
    from scipy.stats import poisson

    mirrored_scans = []
    expected_count = 0.0
    chance_per_mark = 4 / 3 * math.pi * _MATCH_RADIUS_MM**3 / _SEARCH_VOLUME_MM3
    for scan, center, diameter_mm in zip(
        reference.scan_names, reference.centers_lps_mm, reference.diameters_mm, strict=True
    ):
        points = marks.centers_lps_mm[marks.get_row_indices(scan)]
        hit_radius_mm = max(diameter_mm / 2, _MATCH_RADIUS_MM)
        if (np.linalg.norm(points - center, axis=1) < hit_radius_mm).any():
            continue
        expected_count += min(1.0, len(points) * chance_per_mark)
        if (np.linalg.norm(points - center * RAS_TO_LPS, axis=1) < _MATCH_RADIUS_MM).any():
            mirrored_scans.append(scan)
    count = len(mirrored_scans)
    if (
        count > _MIN_EXCESS_RATIO * expected_count
        and poisson.sf(count - 1, expected_count) < _SIGNIFICANCE_LEVEL
    ):
        raise InvalidFileError(
            f"{reference_name} matches {marks_name} in {count:,} of its rows only with coordX and "
            f"coordY negated, first in scan {mirrored_scans[0]}, so one of them has RAS "
            "coordinates; negate both columns there to give LPS."
        )


def has_opacity(scan: Scan, center_lps_mm: FloatArray, diameter_mm: float) -> bool:
    """Return whether the sphere's centre is in the scan, and denser than aerated lung around it."""
    if not scan.geometry.contains_points(center_lps_mm):
        return False
    radius_mm = diameter_mm / 2
    outer_radius_mm = radius_mm + _SHELL_THICKNESS_MM
    box = scan.geometry.compute_bounding_box([center_lps_mm], outer_radius_mm)
    hu = scan.hu[box]
    points = scan.geometry.crop_to_box(box).to_lps_mm(np.moveaxis(np.indices(hu.shape), 0, -1))
    distances_mm = np.linalg.norm(points - center_lps_mm, axis=-1)
    core = hu[distances_mm <= max(radius_mm / 2, distances_mm.min())]
    shell = hu[(distances_mm > radius_mm) & (distances_mm <= outer_radius_mm)]
    if not shell.size:
        return False
    # The lower quartile is still lung where the nodule abuts the pleura.
    lung_hu = np.percentile(shell, 25)
    return bool(lung_hu < _MAX_AERATED_HU and np.median(core) > lung_hu + _MIN_CONTRAST_HU)
