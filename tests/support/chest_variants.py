"""Modified copies of a chest scan: narrow fields of view, bowel gas and painted fissures."""

from dataclasses import replace

import numpy as np

from napari_lungai import Scan


def build_axes_lps_mm(geometry):
    """Return the x, y and z coordinates of an axis-aligned grid, shaped for broadcasting."""
    z, y, x = np.ogrid[tuple(slice(count) for count in geometry.shape_zyx)]
    axes = zip((x, y, z), geometry.spacing_xyz_mm, geometry.origin_lps_mm, strict=True)
    return [(index * spacing + origin).astype(np.float32) for index, spacing, origin in axes]


def crop_field_of_view(scan, center_lps_mm, width_mm, padding_hu):
    """Return the cropped scan and its axial field, a circle unless `padding_hu` is None."""
    _, *axial_box = scan.geometry.compute_bounding_box(center_lps_mm, width_mm / 2)
    box = (slice(0, len(scan.hu)), *axial_box)
    geometry = scan.geometry.crop_to_box(box)
    hu = scan.hu[box].copy()
    field_mask = np.ones(hu.shape[1:], bool)
    if padding_hu is not None:
        x, y, _ = build_axes_lps_mm(geometry)
        field_mask = np.hypot(x - center_lps_mm[0], y - center_lps_mm[1])[0] <= width_mm / 2
        hu[:, ~field_mask] = padding_hu
    return Scan(scan.name, hu, geometry, geometry), field_mask


def add_gas_sphere(scan, center_lps_mm, volume_ml):
    radius_mm = (volume_ml * 1000 * 3 / (4 * np.pi)) ** (1 / 3)
    axes = zip(build_axes_lps_mm(scan.geometry), center_lps_mm, strict=True)
    is_inside = sum((axis - center) ** 2 for axis, center in axes) < radius_mm**2
    return replace(scan, hu=np.where(is_inside, np.int16(-1000), scan.hu))


def compute_fissure_offsets_mm(x, y, z):
    """Return heights over the phantom's painted oblique and horizontal fissures.

    Both are curved, and lie 15 to 20 mm from the anatomical priors.
    """
    oblique_mm = (z + 18 - 1.1 * y - 0.002 * y**2 - 0.2 * (np.abs(x) - 70)) / 1.5
    horizontal_mm = z - 32 + 0.002 * (y + 20) ** 2
    return oblique_mm, horizontal_mm


def paint_fissures(phantom_scan):
    x, y, z = build_axes_lps_mm(phantom_scan.geometry)
    oblique_mm, horizontal_mm = compute_fissure_offsets_mm(x, y, z)
    plates = np.exp(-(oblique_mm**2) / 2)
    plates += np.exp(-(horizontal_mm**2) / 2) * (oblique_mm > 0) * (x < 0)
    is_lung = (phantom_scan.hu < -700) & (np.hypot(x / 140, y / 95) < 1)
    return replace(phantom_scan, hu=phantom_scan.hu + (80 * plates * is_lung).astype(np.int16))
