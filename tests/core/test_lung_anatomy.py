from dataclasses import replace

import numpy as np
import pytest

from napari_lungai import Scan, open_scan
from napari_lungai.core.lobes.fine_grid import sample_nearest
from napari_lungai.core.lung_anatomy import LungAnatomy
from support.chest_variants import add_gas_sphere, crop_field_of_view

NARROW_FIELDS = [(250, -10), (220, -20), (180, -20), (160, 50)]
"""The field's width and its offset toward the back, in millimetres."""


@pytest.fixture(scope="module", params=["phantom", "lidc"])
def chest_scan(request):
    if request.param == "phantom":
        return request.getfixturevalue("phantom_scan")
    return open_scan(request.getfixturevalue("lidc_0001_directory"))


def test_anatomy_whole_chest_has_no_coverage_warning(chest_scan):
    anatomy = LungAnatomy.from_scan(chest_scan)
    assert 2500 < anatomy.volume_ml < 6000
    assert anatomy.list_coverage_warnings() == []


@pytest.mark.parametrize("padding_hu", [None, -1024, -3024])
@pytest.mark.parametrize(("width_mm", "offset_mm"), NARROW_FIELDS)
def test_anatomy_narrow_field_keeps_lung_in_view(chest_scan, width_mm, offset_mm, padding_hu):
    whole = LungAnatomy.from_scan(chest_scan)
    center_lps_mm = whole.geometry.to_lps_mm(np.argwhere(whole.air_mask).mean(axis=0))
    center_lps_mm[1] += offset_mm
    cropped_scan, field_mask = crop_field_of_view(chest_scan, center_lps_mm, width_mm, padding_hu)
    cropped = LungAnatomy.from_scan(cropped_scan)

    expected = sample_nearest(whole.air_mask, whole.geometry, cropped.geometry)
    expected &= sample_nearest(field_mask[None], cropped_scan.geometry, cropped.geometry)
    assert cropped.air_mask[expected].mean() > 0.9
    assert cropped.air_mask.sum() == pytest.approx(expected.sum(), rel=0.04)
    assert not cropped.is_truncated
    if width_mm <= 220:
        assert cropped.list_coverage_warnings() == [
            "The field of view cuts off part of the lungs at the sides."
        ]


def test_anatomy_gas_below_diaphragm_is_excluded(phantom_scan):
    scan = add_gas_sphere(phantom_scan, (66, -8, -120), volume_ml=80)
    assert np.count_nonzero(scan.hu != phantom_scan.hu) * scan.geometry.voxel_volume_mm3 > 75_000
    expected = LungAnatomy.from_scan(phantom_scan).air_mask
    assert np.array_equal(LungAnatomy.from_scan(scan).air_mask, expected)


def test_anatomy_foam_behind_narrow_field_is_excluded(phantom_scan):
    hu = phantom_scan.hu.copy()
    behind = hu[:, 200:]
    behind[behind < -960] = -900
    scan, _ = crop_field_of_view(replace(phantom_scan, hu=hu), (0, 50, 0), 160, None)
    anatomy = LungAnatomy.from_scan(scan)
    assert anatomy.geometry.to_lps_mm(np.argwhere(anatomy.air_mask))[:, 1].max() < 85


def test_anatomy_missing_bases_is_truncated(phantom_scan):
    box = (slice(70, 150), slice(0, 260), slice(0, 340))
    scan = Scan.from_voxels("apex", phantom_scan.hu[box], phantom_scan.geometry.crop_to_box(box))
    assert LungAnatomy.from_scan(scan).list_coverage_warnings() == [
        "The scan does not cover the whole of the lungs."
    ]


@pytest.mark.parametrize("fill_hu", [-1000, -860, 40])
def test_anatomy_uniform_volume_has_no_lungs(phantom_scan, fill_hu):
    scan = replace(phantom_scan, hu=np.full_like(phantom_scan.hu, fill_hu))
    assert not LungAnatomy.from_scan(scan).has_lungs
