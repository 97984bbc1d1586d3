from dataclasses import replace

import numpy as np
import pytest

from napari_lungai.clinical.partial_volume import estimate_volume
from napari_lungai.core.mask import Mask
from support.simulated_nodules import simulate_nodule
from support.synthetic_data import make_ellipsoid_mask


def estimate_solid(simulated):
    return estimate_volume(simulated.scan, simulated.mask, is_solid=True)


@pytest.mark.parametrize("kernel", ["smooth", "sharp"])
@pytest.mark.parametrize("slice_mm", [0.625, 1.25, 2.5])
@pytest.mark.parametrize("diameter_mm", [4, 6, 10, 30])
def test_estimate_volume_soft_tissue_sphere_within_five_percent(diameter_mm, slice_mm, kernel):
    simulated = simulate_nodule(diameter_mm, slice_mm, kernel)
    estimate = estimate_solid(simulated)
    assert simulated.mask.volume_mm3 > 1.05 * simulated.volume_mm3
    assert estimate.volume_mm3 == pytest.approx(np.pi / 6 * diameter_mm**3, rel=0.05)
    assert estimate.density_hu == pytest.approx(40, abs=30)


@pytest.mark.parametrize("is_solid", [True, False])
@pytest.mark.parametrize("density_hu", [-550, -100, 120])
def test_estimate_volume_resolved_sphere_uses_own_density(density_hu, is_solid):
    simulated = simulate_nodule(12, density_hu=density_hu)
    estimate = estimate_volume(simulated.scan, simulated.mask, is_solid=is_solid)
    assert estimate.density_hu == pytest.approx(density_hu, abs=15)
    assert estimate.volume_mm3 == pytest.approx(simulated.volume_mm3, rel=0.03)


def test_estimate_volume_small_ground_glass_typed_solid_stays_below_soft_tissue():
    assert estimate_solid(simulate_nodule(6, density_hu=-550)).density_hu < -450


@pytest.mark.parametrize("attachment", ["wall", "vessel"])
@pytest.mark.parametrize("diameter_mm", [10, 20])
def test_estimate_volume_attached_sphere_excludes_neighbor(diameter_mm, attachment):
    simulated = simulate_nodule(diameter_mm, attachment=attachment)
    assert estimate_solid(simulated).volume_mm3 == pytest.approx(simulated.volume_mm3, rel=0.05)


@pytest.mark.parametrize(
    ("diameter_mm", "core"), [(20, (10, -1000)), (20, (8, 900)), (10, (4, 900))]
)
def test_estimate_volume_cavity_or_central_calcium_keeps_outer_volume(diameter_mm, core):
    simulated = simulate_nodule(diameter_mm, core=core)
    assert estimate_solid(simulated).volume_mm3 == pytest.approx(simulated.volume_mm3, rel=0.1)


@pytest.mark.parametrize("cavity_mm", [14, 16, 18])
def test_estimate_volume_thin_walled_cavity_stays_near_outer_volume(cavity_mm):
    simulated = simulate_nodule(20, core=(cavity_mm, -1000))
    assert estimate_solid(simulated).volume_mm3 == pytest.approx(simulated.volume_mm3, rel=0.15)


def test_estimate_volume_calcified_sphere_keeps_high_density():
    simulated = simulate_nodule(6, density_hu=900)
    estimate = estimate_solid(simulated)
    assert estimate.density_hu > 750
    assert estimate.volume_mm3 == pytest.approx(simulated.volume_mm3, rel=0.15)


def test_estimate_volume_undershoot_clipped_in_air_within_five_percent():
    simulated = simulate_nodule(10, kernel="sharp", lung_hu=-1000)
    assert estimate_solid(simulated).volume_mm3 == pytest.approx(simulated.volume_mm3, rel=0.05)


@pytest.mark.parametrize("uniform_hu", [-900, 40])
def test_estimate_volume_uniform_scan_returns_mask_volume(uniform_hu):
    simulated = simulate_nodule(10)
    scan = replace(simulated.scan, hu=np.full_like(simulated.scan.hu, uniform_hu))
    estimate = estimate_volume(scan, simulated.mask, is_solid=True)
    assert estimate.volume_mm3 == pytest.approx(simulated.mask.volume_mm3, rel=0.03)
    assert estimate.density_hu == pytest.approx(uniform_hu)


@pytest.mark.parametrize("diameter_mm", [1.5, 40, 500])
def test_estimate_volume_mask_at_scan_corner_returns_bounded_volume(diameter_mm):
    scan = simulate_nodule(10).scan
    mask = make_ellipsoid_mask(scan.geometry, scan.geometry.origin_lps_mm, diameter_mm)
    estimate = estimate_volume(scan, mask, is_solid=True)
    assert 0.3 <= estimate.volume_mm3 / mask.volume_mm3 <= 1.3


def test_estimate_volume_single_voxel_returns_positive_volume():
    scan = simulate_nodule(10).scan
    mask = Mask.from_indices(scan.geometry.find_nearest_voxel([(0, 0, 0)]), scan.geometry)
    assert 0 < estimate_volume(scan, mask, is_solid=True).volume_mm3 <= 1.3 * mask.volume_mm3
