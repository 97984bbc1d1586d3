import numpy as np
import pytest

from napari_lungai import analyze, load_models, open_scan
from napari_lungai.core.lung_anatomy import LungAnatomy
from napari_lungai.io.phantom import PHANTOM_NODULES
from napari_lungai.pipeline.editing.mask_edit import MAX_THRESHOLD_STEP, MaskEdit
from support.synthetic_data import make_ellipsoid_mask

CENTER_LPS_MM = np.array(PHANTOM_NODULES[0][0])


def make_sphere_mask(scan, center_lps_mm, diameter_mm, crop_radius_mm):
    box = scan.geometry.compute_bounding_box(center_lps_mm, crop_radius_mm)
    return make_ellipsoid_mask(scan.geometry.crop_to_box(box), center_lps_mm, diameter_mm)


@pytest.fixture(scope="module")
def predicted_mask(phantom_scan):
    return analyze(phantom_scan, at_lps_mm=CENTER_LPS_MM).findings[0].mask


@pytest.mark.parametrize("diameter_mm", [11, 21])
def test_mask_edit_volume_is_monotonic_in_threshold_step(phantom_scan, diameter_mm):
    initial_mask = make_sphere_mask(phantom_scan, CENTER_LPS_MM, diameter_mm, crop_radius_mm=15)
    edit = MaskEdit.from_mask(phantom_scan, initial_mask, None, load_models())
    volumes = [
        edit.apply_threshold_step(step).mask.volume_mm3
        for step in range(-MAX_THRESHOLD_STEP, MAX_THRESHOLD_STEP + 1)
    ]
    assert volumes == sorted(volumes)
    assert edit.mask is initial_mask
    for step in (edit.threshold_step - 1, edit.threshold_step + 1):
        assert edit.apply_threshold_step(step).mask.volume_mm3 == pytest.approx(
            initial_mask.volume_mm3, rel=0.25
        )


def test_mask_edit_painted_voxels_persist_until_excluded(phantom_scan, predicted_mask):
    point_lps_mm = CENTER_LPS_MM + (0, 11, 0)
    painted = make_sphere_mask(phantom_scan, point_lps_mm, 4, crop_radius_mm=5)
    edit = MaskEdit.from_mask(
        phantom_scan,
        predicted_mask,
        predicted_mask.union(painted, phantom_scan.geometry),
        load_models(),
    )
    assert edit.apply_threshold_step(-MAX_THRESHOLD_STEP).mask.contains_points(point_lps_mm)
    assert edit.apply_click(CENTER_LPS_MM - (9, 0, 0), include=True).mask.contains_points(
        point_lps_mm
    )
    assert not edit.apply_click(point_lps_mm, include=False).mask.contains_points(point_lps_mm)


def test_analyze_point_in_empty_lung_segments_no_organ(lidc_0001_directory):
    scan = open_scan(lidc_0001_directory)
    anatomy = LungAnatomy.from_scan(scan)
    points_zyx = np.random.default_rng(0).choice(np.argwhere(anatomy.air_mask), 25, replace=False)
    findings = analyze(scan, at_lps_mm=anatomy.geometry.to_lps_mm(points_zyx)).findings
    assert max(finding.mask.diameter_mm for finding in findings) < 30
