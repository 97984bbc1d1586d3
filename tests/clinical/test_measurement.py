import numpy as np
import pytest

from napari_lungai import Geometry, Scan, open_scan
from napari_lungai.clinical.measurement import measure_nodule
from napari_lungai.core.findings import Finding
from napari_lungai.core.mask import Mask
from support.chest_variants import add_gas_sphere, paint_fissures
from support.guideline_cases import LOW_RISK_PATIENT, assess_nodules
from support.synthetic_data import LIDC_0001_NODULE_LPS_MM, make_ellipsoid_mask

GRID = Geometry((60, 60, 40), (0.7, 0.7, 1.0), (-21.0, -21.0, -20.0))


def compute_ellipsoid_fractions(grid, center, diameters, subdivisions=(10, 3, 3)):
    """Return the fraction of each voxel that the ellipsoid fills (partial volume averaging)."""
    axes = [
        ((np.arange(n * k) + 0.5) / k - 0.5) * step + origin_mm - center_mm
        for n, k, step, origin_mm, center_mm in zip(
            grid.shape_zyx,
            subdivisions,
            grid.spacing_zyx_mm,
            grid.origin_lps_mm[::-1],
            center[::-1],
            strict=True,
        )
    ]
    inside = sum((2 * a / d) ** 2 for a, d in zip(np.ix_(*axes), diameters[::-1], strict=True)) < 1
    shape = [n for pair in zip(grid.shape_zyx, subdivisions, strict=True) for n in pair]
    return inside.reshape(shape).mean((1, 3, 5))


def make_sphere_scan(*spheres):
    hu = np.full(GRID.shape_zyx, -900.0)
    for diameter, density in spheres:
        hu += (density - hu) * compute_ellipsoid_fractions(
            GRID, (0, 0, 0), [diameter] * 3, (3, 3, 3)
        )
    return Scan.from_voxels("spheres", hu, GRID)


def make_finding(mask, **ratings):
    return Finding(1, 0.9, 0.5, mask, ratings=ratings)


@pytest.mark.parametrize("spacing", [(0.7, 0.7, 1.25), (0.6, 0.8, 2.5), (0.9, 0.9, 3.0)])
@pytest.mark.parametrize(
    "diameters", [(4, 4, 4), (5, 4, 6), (6, 6, 6), (10, 10, 10), (20, 12, 9), (30, 30, 30)]
)
def test_measure_ellipsoid_volume_is_within_five_percent(spacing, diameters):
    size = tuple(int(d / s) + 6 for d, s in zip(diameters, spacing, strict=True))
    grid = Geometry(size, spacing, tuple(-np.multiply(size, spacing) / 2))
    for center in np.random.default_rng(0).uniform(-1, 1, (4, 3)):
        inside = compute_ellipsoid_fractions(grid, center, diameters)
        scan = Scan.from_voxels("ball", -900 + 950 * inside, grid)
        nodule = measure_nodule(scan, make_finding(Mask.from_fractions(inside, grid)))
        assert nodule.volume_mm3 == pytest.approx(np.pi / 6 * np.prod(diameters), rel=0.05)
        assert nodule.mean_diameter_mm == pytest.approx(np.mean(diameters[:2]), abs=spacing[2] / 2)


@pytest.mark.parametrize(
    ("spheres", "expected_type", "core_mm"),
    [
        ([(16, 30)], "solid", 16),
        ([(16, -600)], "ground_glass", 0),
        ([(16, -430), (7, 30)], "part_solid", 7.3),
    ],
)
def test_measure_density_determines_type_and_core(spheres, expected_type, core_mm):
    nodule = measure_nodule(
        make_sphere_scan(*spheres), make_finding(make_ellipsoid_mask(GRID, (0, 0, 0), 16))
    )
    assert (nodule.type, nodule.core_mm) == (expected_type, pytest.approx(core_mm, abs=0.6))
    assert nodule.mass_mg == pytest.approx(nodule.volume_mm3 * (1 + nodule.mean_hu / 1000), abs=0.1)


def test_measure_mask_extended_over_ground_glass_is_part_solid():
    scan = make_sphere_scan((16, -430), (7, 30))
    finding = make_finding(make_ellipsoid_mask(GRID, (0, 0, 0), 7), texture=4.8)
    assert measure_nodule(scan, finding).type == "solid"
    assert (
        measure_nodule(scan, finding, make_ellipsoid_mask(GRID, (0, 0, 0), 16)).type == "part_solid"
    )


def test_measure_nodule_real_chest_has_side_and_lobe(lidc_0001_directory):
    scan = open_scan(lidc_0001_directory)
    grid = scan.geometry.crop_to_box(
        scan.geometry.compute_bounding_box(LIDC_0001_NODULE_LPS_MM, 20)
    )
    nodule = measure_nodule(
        scan, make_finding(make_ellipsoid_mask(grid, LIDC_0001_NODULE_LPS_MM, 20))
    )
    assert (nodule.side, nodule.lobe) == ("left", "lower")


def test_measure_nodule_beside_fissure_with_colon_gas_keeps_lobe(phantom_scan):
    scan = add_gas_sphere(paint_fissures(phantom_scan), (66, -8, -120), volume_ml=80)
    masks = [make_ellipsoid_mask(scan.geometry, (70, 0, z_mm), 6) for z_mm in (-10, -26)]
    assert [measure_nodule(scan, make_finding(mask)).lobe for mask in masks] == ["upper", "lower"]


@pytest.mark.parametrize(
    ("diameters_mm", "expected_plane"), [((5, 3, 14), "coronal"), ((3, 5, 14), "sagittal")]
)
def test_measure_tall_nodule_gives_fleischner_greatest_plane(diameters_mm, expected_plane):
    finding = make_finding(make_ellipsoid_mask(GRID, (0, 0, 0), diameters_mm))
    scan = make_sphere_scan((16, 30))
    nodule = measure_nodule(scan, finding)
    advice = assess_nodules([nodule], LOW_RISK_PATIENT).scan["Fleischner"]
    assert advice.outcome == "consider_ct_3m_or_pet_or_tissue"
    assert f"in the {expected_plane} plane" in advice.rule
    assert nodule.greatest_axes_mm == pytest.approx((14, 5), abs=1.5)
    assert nodule.long_axis_mm == pytest.approx(5, abs=0.7)
    assert "which is category 4A" in assess_nodules([nodule]).scan["Lung-RADS"].rationale
    assert measure_nodule(scan, finding, field_overrides={"long_axis_mm": 5}).reformat_plane is None


@pytest.mark.parametrize("slice_mm", [0.7, 1.25, 2.5, 5.0])
@pytest.mark.parametrize("diameter_mm", [4, 6, 9, 20])
def test_measure_sphere_keeps_axial_plane(slice_mm, diameter_mm):
    spacing = (0.7, 0.7, slice_mm)
    size = tuple(int(diameter_mm / step) + 6 for step in spacing)
    grid = Geometry(size, spacing, tuple(-np.multiply(size, spacing) / 2))
    for center in np.random.default_rng(0).uniform(-2, 2, (4, 3)) * (0.3, 0.3, 1):
        inside = compute_ellipsoid_fractions(grid, center, [diameter_mm] * 3)
        scan = Scan.from_voxels("sphere", -900 + 950 * inside, grid)
        assert (
            measure_nodule(scan, make_finding(Mask.from_fractions(inside, grid))).reformat_plane
            is None
        )
