import pytest

from napari_lungai import Geometry, open_scan
from support.dicom_factory import write_series
from support.synthetic_data import make_noise_scan


@pytest.mark.parametrize(
    ("thick_width_mm", "thin_width_mm", "expected_uid"),
    [
        (360, 180, "1.2.1"),  # the thin series is of one lung
        (300, 250, "1.2.1"),  # of the heart
        (500, 300, "1.2.2"),  # of both lungs, without the shoulders
        (200, 190, "1.2.2"),  # of a child
    ],
)
def test_default_series_fields_of_view_differ_covers_both_lungs(
    tmp_path, thick_width_mm, thin_width_mm, expected_uid
):
    hu = make_noise_scan().hu
    for uid, voxels, width_mm, slice_spacing_mm in (
        ("1.2.1", hu[::2], thick_width_mm, 2.5),
        ("1.2.2", hu, thin_width_mm, 1.25),
    ):
        pixel_mm = round(width_mm / hu.shape[2], 4)
        geometry = Geometry(voxels.shape[::-1], (pixel_mm, pixel_mm, slice_spacing_mm))
        write_series(tmp_path / uid, voxels, geometry, uid)
    assert open_scan(tmp_path).name == expected_uid
