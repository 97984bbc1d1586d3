from types import SimpleNamespace

import numpy as np
import pytest

from napari_lungai import Geometry, Scan
from napari_lungai.core.progress import NO_PROGRESS
from napari_lungai.pipeline.stages import candidate_segmentation
from napari_lungai.pipeline.stages.candidate_detection import NoduleCandidate, count_candidates
from napari_lungai.pipeline.stages.candidate_segmentation import (
    SegmentedCandidate,
    segment_candidates,
)
from support.synthetic_data import make_ellipsoid_mask

GEOMETRY = Geometry((130, 60, 60), (1.0, 1.0, 1.0), (-65.0, -30.0, -30.0))


def make_mask(x_mm, radius_mm):
    return make_ellipsoid_mask(GEOMETRY, (x_mm, 0, 0), 2 * radius_mm)


def make_scan(*masks):
    hu = np.full(GEOMETRY.shape_zyx, -850, np.int16)
    for mask in masks:
        hu[mask.paste_into_grid(GEOMETRY)] = 30
    return Scan.from_voxels("spheres", hu, GEOMETRY)


def make_candidate(mask, probability):
    return NoduleCandidate(tuple(mask.center_lps_mm), mask.diameter_mm, probability)


@pytest.fixture
def segment_lesions(monkeypatch):
    """Return the stage, with each candidate's sphere in place of the network's mask."""

    def segment_spheres(_predictor, seeds, *_):
        for center_lps_mm, diameter_mm in seeds:
            mask = make_mask(center_lps_mm[0], diameter_mm / 2)
            yield SimpleNamespace(mask=mask, volume_range_mm3=(mask.volume_mm3,) * 2)

    monkeypatch.setattr(candidate_segmentation, "segment_nodules", segment_spheres)

    def run_stage(scan, mass_masks, candidates):
        masses = [
            SegmentedCandidate(make_candidate(mask, 0.6), mask, (mask.volume_mm3,) * 2)
            for mask in mass_masks
        ]
        return segment_candidates(scan, masses, candidates, 1.0, None, NO_PROGRESS)[0]

    return run_stage


@pytest.mark.parametrize("mass_mask_radius_mm", [20, 28])
def test_segment_candidates_satellite_nodule_stays_separate(segment_lesions, mass_mask_radius_mm):
    nodule = make_mask(24, 4)
    scan = make_scan(make_mask(0, 20), nodule)
    satellite, mass = segment_lesions(
        scan, [make_mask(0, mass_mask_radius_mm)], [make_candidate(nodule, 0.9)]
    )
    assert satellite.mask.diameter_mm == pytest.approx(8, abs=0.5)
    assert (satellite.candidate.probability, mass.candidate.probability) == (0.9, 0.6)
    assert mass.mask.count_shared_voxels(satellite.mask) == 0
    assert mass.volume_range_mm3 == pytest.approx((mass.mask.volume_mm3,) * 2)


def test_segment_candidates_lobule_is_part_of_its_mass(segment_lesions):
    mass, lobule = make_mask(0, 20), make_mask(18, 5)
    (lesion,) = segment_lesions(make_scan(mass, lobule), [mass], [make_candidate(lobule, 0.9)])
    assert lesion.candidate.probability == 0.9


def test_segment_candidates_part_between_two_masses_joins_them(segment_lesions):
    left, middle, right = make_mask(-27, 18), make_mask(0, 11), make_mask(27, 18)
    scan = make_scan(left, middle, right)
    (lesion,) = segment_lesions(scan, [left, right], [make_candidate(middle, 0.9)])
    assert lesion.mask.contains_points([(-40, 0, 0), (0, 0, 0), (40, 0, 0)]).all()


def test_count_candidates_limit_grows_with_likely_detection_count():
    assert count_candidates([0.9] * 2 + [0.3] * 100) == 25
    assert count_candidates([0.9] * 200 + [0.3] * 300) == 300
