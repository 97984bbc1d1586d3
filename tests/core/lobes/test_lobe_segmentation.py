from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from napari_lungai import Scan, open_scan
from napari_lungai.core.geometry import Geometry
from napari_lungai.core.lobes.regions import LobeLabel
from napari_lungai.core.lobes.segmentation import segment_lobes
from support.chest_variants import (
    add_gas_sphere,
    build_axes_lps_mm,
    compute_fissure_offsets_mm,
    crop_field_of_view,
    paint_fissures,
)


@pytest.fixture(scope="module")
def fissure_scan(phantom_scan):
    return paint_fissures(phantom_scan)


def measure_accuracy(scan):
    """Return the fraction of labelled voxels that are in the lobe of the painted fissures."""
    x, y, z = build_axes_lps_mm(scan.geometry)
    oblique_mm, horizontal_mm = compute_fissure_offsets_mm(x, y, z)
    right = np.where(oblique_mm < 0, 3, np.where(horizontal_mm < 0, 2, 1))
    expected = np.where(x < 0, right, np.where(oblique_mm < 0, 5, 4))
    actual = segment_lobes(scan).resample_lobes(scan.geometry)
    return np.mean(actual[actual > 0] == expected[actual > 0])


def test_lobes_painted_fissures_are_traced(fissure_scan, phantom_scan):
    assert measure_accuracy(fissure_scan) > 0.98
    assert measure_accuracy(phantom_scan) < 0.9
    assert segment_lobes(fissure_scan).list_warnings() == []


def test_lobes_narrow_field_traces_fissures_and_warns(fissure_scan):
    scan, _ = crop_field_of_view(fissure_scan, (0, -10, 0), 180, -2000)
    assert measure_accuracy(scan) > 0.97
    assert "Volumes include only the lung that is in view." in segment_lobes(scan).list_warnings()


def test_lobes_invisible_fissures_are_reported(phantom_scan):
    (warning,) = segment_lobes(phantom_scan).list_warnings()
    assert warning.endswith("right oblique, right horizontal, left oblique.")


def test_locate_point_in_lung_matches_label_map(fissure_scan):
    segmentation = segment_lobes(fissure_scan)
    indices = np.random.default_rng(0).choice(np.argwhere(segmentation.labels), 500)
    points_lps_mm = segmentation.geometry.to_lps_mm(indices)
    located = [LobeLabel.from_parts(*segmentation.locate_point(point)) for point in points_lps_mm]
    assert np.mean(located == segmentation.labels[tuple(indices.T)]) > 0.99


def test_locate_point_in_chest_wall_returns_adjacent_lobe(fissure_scan):
    segmentation = segment_lobes(fissure_scan)
    assert segmentation.locate_point((-70, -85, 0)) == ("right", "middle")
    assert segmentation.locate_point((70, 90, -30)) == ("left", "lower")


def test_lobes_colon_gas_changes_no_label(fissure_scan):
    scan = add_gas_sphere(fissure_scan, (66, -8, -120), volume_ml=80)
    expected = segment_lobes(fissure_scan).labels
    assert np.mean(segment_lobes(scan).labels == expected) > 0.9999


def test_lobes_flipped_scan_gives_same_labels(fissure_scan):
    geometry = fissure_scan.geometry
    flipped_geometry = Geometry(
        geometry.size_xyz,
        geometry.spacing_xyz_mm,
        tuple(geometry.to_lps_mm(np.subtract(geometry.shape_zyx, 1))),
        tuple(-np.eye(3).ravel()),
    )
    flipped = Scan.from_voxels("flipped", np.flip(fissure_scan.hu), flipped_geometry)
    assert np.array_equal(segment_lobes(flipped).labels, segment_lobes(fissure_scan).labels)


def test_lungs_trachea_and_room_air_are_unlabelled(phantom_scan):
    geometry = phantom_scan.geometry
    lungs = segment_lobes(phantom_scan).resample_lungs(geometry)
    points_lps_mm = [(-70, 0, 0), (88, 38, -21), (0, 4, 80), (0, -125, 0), (0, 66, 0)]
    assert lungs[tuple(geometry.find_nearest_voxel(points_lps_mm).T)].tolist() == [1, 2, 0, 0, 0]


def test_lobes_pneumonectomy_divides_remaining_lung(fissure_scan):
    hu = fissure_scan.hu.copy()
    right_half = hu[:, 40:220, 35:160]
    right_half[right_half < -300] = 30
    segmentation = segment_lobes(replace(fissure_scan, hu=hu))
    assert segmentation.locate_point((40, 0, 60)) == ("left", "upper")
    assert segmentation.locate_point((-70, 0, 0)) == ("right", None)
    assert {region.side for region in segmentation.measurements.regions} == {"left"}


def test_lobes_missing_bases_labels_whole_lungs(phantom_scan):
    box = (slice(70, 150), slice(0, 260), slice(0, 340))
    scan = Scan.from_voxels("apex", phantom_scan.hu[box], phantom_scan.geometry.crop_to_box(box))
    segmentation = segment_lobes(scan)
    assert segmentation.locate_point((-70, 0, 40)) == ("right", None)
    assert set(np.unique(segmentation.labels)) == {0, LobeLabel.RIGHT_LUNG, LobeLabel.LEFT_LUNG}
    assert "The lungs are not divided into lobes." in segmentation.list_warnings()


@pytest.mark.parametrize("size_xyz", [(2, 2, 2), (50, 50, 1), (50, 50, 50)])
def test_lobes_scan_without_lungs_is_empty(size_xyz):
    geometry = Geometry(size_xyz, (1.0, 1.0, 1.0))
    segmentation = segment_lobes(
        Scan("cube", np.full(size_xyz[::-1], -860, np.int16), geometry, geometry)
    )
    assert segmentation.locate_point((1, 1, 0)) == (None, None)
    assert segmentation.measurements.total is None
    assert not segmentation.resample_lobes(geometry).any()


def test_segment_lobes_concurrent_calls_share_one_result(phantom_scan):
    scan = replace(phantom_scan)
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(segment_lobes, [scan, scan])
    assert first is second


def test_measurements_phantom_match_voxel_counts(fissure_scan):
    x, y, z = build_axes_lps_mm(fissure_scan.geometry)
    is_lung = (fissure_scan.hu < -400) & (np.hypot(x / 140, y / 95) < 1) & (np.abs(x) > 9)
    is_bulla = is_lung & (x > 0) & (z > 70)
    scan = replace(fissure_scan, hu=np.where(is_bulla, np.int16(-980), fissure_scan.hu))
    measurements = segment_lobes(scan).measurements

    voxel_ml = scan.geometry.voxel_volume_mm3 / 1000
    assert measurements.total.volume_ml == pytest.approx(is_lung.sum() * voxel_ml, rel=0.04)
    upper_lobe = measurements.regions[LobeLabel.LEFT_UPPER_LOBE]
    bulla_ml = upper_lobe.volume_ml * upper_lobe.emphysema_percent / 100
    assert bulla_ml == pytest.approx(is_bulla.sum() * voxel_ml, rel=0.05)
    assert measurements.regions[LobeLabel.RIGHT_LUNG].emphysema_percent < 0.1
    assert measurements.regions[LobeLabel.LEFT_LUNG].volume_ml == pytest.approx(
        upper_lobe.volume_ml + measurements.regions[LobeLabel.LEFT_LOWER_LOBE].volume_ml
    )
    assert not measurements.is_noisy


def test_measurements_added_noise_is_flagged(phantom_scan):
    noise_hu = np.random.default_rng(0).normal(0, 60, phantom_scan.hu.shape).astype(np.int16)
    measurements = segment_lobes(replace(phantom_scan, hu=phantom_scan.hu + noise_hu)).measurements
    assert measurements.noise_hu == pytest.approx(62, abs=5)
    assert measurements.is_noisy


def test_lobes_real_chest_have_plausible_volumes(lidc_0001_directory):
    segmentation = segment_lobes(open_scan(lidc_0001_directory))
    regions = segmentation.measurements.regions
    total_ml = segmentation.measurements.total.volume_ml
    assert list(regions) == list(LobeLabel)
    assert 0.04 < regions[LobeLabel.RIGHT_MIDDLE_LOBE].volume_ml / total_ml < 0.13
    assert 0.45 < regions[LobeLabel.RIGHT_LUNG].volume_ml / total_ml < 0.6


@pytest.mark.parametrize(
    ("shift_hu", "noise_hu", "width_mm", "expected"),
    [
        (0, 0, 400, False),
        (-85, 0, 400, True),
        (0, 80, 400, None),
        (0, 0, 180, None),
        (-85, 0, 180, True),
    ],
)
def test_suggest_emphysema_needs_reliable_index(
    phantom_scan, shift_hu, noise_hu, width_mm, expected
):
    offsets_hu = np.random.default_rng(0).normal(shift_hu, noise_hu, phantom_scan.hu.shape)
    hu = phantom_scan.hu + (offsets_hu * (phantom_scan.hu < -700)).astype(np.int16)
    scan, _ = crop_field_of_view(replace(phantom_scan, hu=hu), (0, 0, 0), width_mm, None)
    assert segment_lobes(scan).suggest_emphysema() is expected
