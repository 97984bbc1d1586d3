from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from napari_lungai import (
    Cancelled,
    Geometry,
    Progress,
    Refusal,
    Scan,
    analyze,
    load_models,
    open_scan,
)
from napari_lungai.core.geometry import reorient_volume, to_tuple
from napari_lungai.io.phantom import PHANTOM_NODULES
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.pipeline.editing.click_segmentation import predict_logit_map
from napari_lungai.pipeline.stages.lung_segmentation import segment_chest
from napari_lungai.pipeline.stages.mass_segmentation import MAX_CLICK_DISTANCE_MM, get_masses
from support.synthetic_data import LIDC_0001_NODULE_LPS_MM, make_ellipsoid_mask

RIGHT_LUNG_LPS_MM = (-70.0, 30.0, -170.0)


@pytest.fixture(scope="module")
def real_scan(lidc_0001_directory):
    return open_scan(lidc_0001_directory)


@pytest.fixture(scope="module")
def real_analysis(real_scan):
    return analyze(real_scan, fp_per_scan=8)


def list_findings_near(analysis, center_lps_mm, radius_mm):
    return [
        finding
        for finding in analysis.findings
        if np.linalg.norm(np.subtract(finding.center_lps_mm, center_lps_mm)) < radius_mm
    ]


def add_sphere(scan, center_lps_mm, diameter_mm, value_hu=30):
    grid = scan.geometry.crop_to_box(scan.geometry.compute_bounding_box(center_lps_mm, diameter_mm))
    sphere = make_ellipsoid_mask(grid, center_lps_mm, diameter_mm)
    hu = scan.hu.copy()
    hu[sphere.get_box_in_grid(scan.geometry)][sphere.voxels] = value_hu
    return Scan.from_voxels("with a sphere", hu, scan.geometry)


def find_search_region(scan):
    return segment_chest(scan, load_models().networks["anatomy"]).to_search_region()


def test_analyze_phantom_gives_one_finding_of_each_nodules_size(phantom_scan):
    stages = []
    analysis = analyze(phantom_scan, progress=Progress(lambda stage, _: stages.append(stage)))
    for center, diameter in PHANTOM_NODULES:
        (finding,) = list_findings_near(analysis, center, diameter / 2)
        assert finding.mask.diameter_mm == pytest.approx(diameter, rel=0.2)
    probabilities = [mark.probability for mark in analysis.marks]
    assert probabilities == sorted(probabilities, reverse=True)
    assert len(set(stages)) >= 5


def test_analyze_reoriented_copy_gives_same_findings(real_scan, real_analysis, tmp_path):
    path = tmp_path / "coronal.nii"
    coronal = (-1, 0, 0, 0, 0, 1, 0, -1, 0)
    write_volume(path, *reorient_volume(real_scan.hu, real_scan.geometry, coronal))
    findings = analyze(open_scan(path), fp_per_scan=8).findings
    for finding, expected in zip(findings, real_analysis.findings, strict=True):
        assert finding.center_lps_mm == pytest.approx(expected.center_lps_mm, abs=0.1)
        assert finding.probability == pytest.approx(expected.probability, abs=0.01)


def test_analyze_higher_rate_keeps_masks_of_likely_findings(real_scan, real_analysis):
    for finding in analyze(real_scan).findings:
        assert any(finding.mask.has_same_voxels(other.mask) for other in real_analysis.findings)
    for finding in real_analysis.findings[:3]:
        assert finding.volume_range_mm3[0] > finding.volume_mm3 / 10


def test_analyze_5_mm_slices_finds_nodule_and_warns(real_scan):
    hu = real_scan.hu[:132].reshape(66, 2, 512, 512).mean(1)
    spacing_xyz_mm = (*real_scan.geometry.spacing_xyz_mm[:2], 5.0)
    origin_lps_mm = to_tuple(real_scan.geometry.to_lps_mm([0.5, 0, 0]))
    grid = Geometry((512, 512, 66), spacing_xyz_mm, origin_lps_mm)
    analysis = analyze(Scan.from_voxels("thick", hu, grid))
    assert len(list_findings_near(analysis, LIDC_0001_NODULE_LPS_MM, 11)) == 1
    assert "5 mm apart" in analysis.warnings[0]


@pytest.mark.parametrize("diameter_mm", [55, 95])
def test_analyze_mass_gives_one_leading_finding_of_its_size(real_scan, diameter_mm):
    analysis = analyze(add_sphere(real_scan, RIGHT_LUNG_LPS_MM, diameter_mm))
    (mass,) = list_findings_near(analysis, RIGHT_LUNG_LPS_MM, diameter_mm / 2)
    assert mass.mask.diameter_mm == pytest.approx(diameter_mm, rel=0.15)
    assert mass.label <= 2


def test_click_near_margin_of_mass_segments_whole_mass(real_scan):
    scan = add_sphere(real_scan, RIGHT_LUNG_LPS_MM, 80)
    point_lps_mm = np.add(RIGHT_LUNG_LPS_MM, (0, 0, 34))
    clicked = predict_logit_map(scan, point_lps_mm, 11, load_models()).to_mask()
    (finding,) = analyze(scan, at_lps_mm=point_lps_mm).findings
    assert clicked.diameter_mm == pytest.approx(80, rel=0.15)
    assert finding.mask.has_same_voxels(clicked)


def test_predict_logit_map_satellite_within_mass_mask_stays_small(real_scan, monkeypatch):
    scan = add_sphere(real_scan, RIGHT_LUNG_LPS_MM, 8)
    mass = SimpleNamespace(mask=make_ellipsoid_mask(scan.geometry, RIGHT_LUNG_LPS_MM, 50))
    package = "napari_lungai.pipeline"
    monkeypatch.setattr(f"{package}.editing.click_segmentation.get_masses_near", lambda *_: [mass])
    monkeypatch.setattr(f"{package}.stages.mass_segmentation._find_nearby_mass", lambda *_: mass)
    # Adjacent tissue, such as the chest wall, must not matter for a lesion of known size.
    monkeypatch.setattr(f"{package}.stages.satellite_nodules.MAX_SURROUNDING_TISSUE_FRACTION", 0)
    mask = predict_logit_map(scan, RIGHT_LUNG_LPS_MM, 8, load_models()).to_mask()
    assert mask.diameter_mm == pytest.approx(8, abs=2)


def test_click_on_satellite_beside_mass_segments_satellite(real_scan):
    center_lps_mm = np.add(RIGHT_LUNG_LPS_MM, (0, 0, 24))
    scan = add_sphere(add_sphere(real_scan, RIGHT_LUNG_LPS_MM, 40), center_lps_mm, 8)
    point_lps_mm = center_lps_mm - (0, 0, 2)
    mass = get_masses(scan, load_models().networks["anatomy"])[0]
    assert mass.mask.compute_distance_mm(point_lps_mm) <= MAX_CLICK_DISTANCE_MM
    clicked = predict_logit_map(scan, point_lps_mm, 8, load_models()).to_mask()
    (finding,) = analyze(scan, at_lps_mm=point_lps_mm).findings
    assert clicked.diameter_mm == pytest.approx(8, abs=2)
    assert finding.mask.diameter_mm == pytest.approx(8, abs=2)


def test_analyze_160_mm_field_finds_nodule_and_warns(real_scan):
    box = real_scan.geometry.compute_bounding_box([(-75, 10, -1e3), (85, 170, 1e3)], 0)
    scan = Scan.from_voxels("spine", real_scan.hu[box], real_scan.geometry.crop_to_box(box))
    analysis = analyze(scan)
    assert len(list_findings_near(analysis, LIDC_0001_NODULE_LPS_MM, 11)) == 1
    assert any("cuts off part of the lungs" in warning for warning in analysis.warnings)


def test_search_region_with_mass_on_wall_includes_mass_and_not_outside_air(phantom_scan):
    center = (-116.0, 5.0, -30.0)
    lungs = find_search_region(add_sphere(phantom_scan, center, 50))
    assert lungs.contains_points([center, (-165, -120, 0)]).tolist() == [True, False]


def test_search_region_with_gas_in_abdomen_excludes_gas(real_scan):
    center = (60.0, -20.0, -315.0)
    lungs = find_search_region(add_sphere(real_scan, center, 50, value_hu=-950))
    assert lungs.contains_points([center, RIGHT_LUNG_LPS_MM]).tolist() == [False, True]


def test_analyze_piece_of_lung_needs_lung_crop(phantom_scan):
    center, diameter = PHANTOM_NODULES[0]
    box = phantom_scan.geometry.compute_bounding_box(center, 22)
    crop = Scan.from_voxels("crop", phantom_scan.hu[box], phantom_scan.geometry.crop_to_box(box))
    with pytest.raises(Refusal, match="--lung-crop"):
        analyze(crop)
    assert len(list_findings_near(analyze(crop, lung_crop=True), center, diameter / 2)) == 1


def test_analyze_given_points_keeps_their_order(phantom_scan):
    points = [PHANTOM_NODULES[2][0], (-165, -120, 0), PHANTOM_NODULES[0][0]]
    findings = analyze(phantom_scan, at_lps_mm=points).findings
    assert np.allclose([finding.center_lps_mm for finding in findings], points, atol=1.5)
    assert findings[1].probability < 0.1
    with pytest.raises(Refusal, match="outside the scan"):
        analyze(phantom_scan, at_lps_mm=[(0, 0, 900)])


def test_analyze_cancelled_stops_within_stage(phantom_scan):
    cancel = Event()
    stages = []

    def report_progress(stage, fraction):
        stages.append(stage)
        if fraction > 0:
            cancel.set()

    with pytest.raises(Cancelled):
        analyze(phantom_scan, progress=Progress(report_progress, cancel))
    assert stages[-1] == "Searching"


def test_segment_chest_predicted_component_without_aerated_lung_is_dropped(phantom_scan):
    anatomy_network = load_models().networks["anatomy"]

    def predict_with_false_lung(images, spacings_mm):
        logits = anatomy_network(images, spacings_mm).clone()
        logits[:, 0, :, :4] = 5
        return logits

    predict_with_false_lung.device = anatomy_network.device
    chest = segment_chest(phantom_scan, predict_with_false_lung)
    assert chest.has_lungs
    assert not chest.lung_mask[:, :4].any()
