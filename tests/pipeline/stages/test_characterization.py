import json

import numpy as np
import pytest

from napari_lungai import analyze, load_models
from napari_lungai.core.geometry import Geometry
from napari_lungai.core.mask import Mask
from napari_lungai.core.scan import Scan
from napari_lungai.io.analysis_results import write_result
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.pipeline.saliency import compute_saliency_map
from napari_lungai.pipeline.stages.characterization import characterize_nodules

GRID = Geometry((80, 80, 32), (0.7, 0.7, 2.0), (-28.0, -28.0, -32.0))
VOXEL_CENTERS_LPS_MM = GRID.to_lps_mm(np.moveaxis(np.indices(GRID.shape_zyx), 0, -1))


def make_sphere_scan(diameter_mm, hu, name="ball"):
    radius = np.linalg.norm(VOXEL_CENTERS_LPS_MM, axis=-1)
    fraction = np.clip(diameter_mm / 2 - radius + 0.5, 0, 1)
    noise = np.random.default_rng(0).normal(0, 20, fraction.shape)
    scan = Scan.from_voxels(name, -850 + (hu + 850) * fraction + noise, GRID)
    return scan, Mask.from_voxels(fraction > 0.5, GRID)


def characterize_sphere(diameter_mm, hu):
    scan, mask = make_sphere_scan(diameter_mm, hu)
    return characterize_nodules(IsotropicVolume.from_scan(scan), [mask], load_models())[0]


def test_characterize_nodules_separates_calcified_ground_glass_and_solid():
    soft, calcified, ground_glass = (characterize_sphere(16, hu) for hu in (30, 900, -600))
    assert soft.ratings["calcification"] < 0.5 < calcified.ratings["calcification"]
    assert ground_glass.ratings["texture"] < 2.5 < 3.5 < soft.ratings["texture"]
    assert (
        max(calcified.suspicion, characterize_sphere(4, 30).suspicion) < 0.2 < 0.5 < soft.suspicion
    )
    assert soft.suspicion_range[0] < soft.suspicion < soft.suspicion_range[1]


def test_characterize_nodules_extreme_mask_sizes_give_finite_scores():
    scan, _ = make_sphere_scan(8, 30)
    single_voxel = Mask(
        np.ones((1, 1, 1), bool), GRID.crop_to_box(GRID.compute_bounding_box((-28, -27.3, -32), 0))
    )
    whole_scan = Mask(np.ones(GRID.shape_zyx, bool), GRID)
    for characteristics in characterize_nodules(
        IsotropicVolume.from_scan(scan), [single_voxel, whole_scan], load_models()
    ):
        assert np.isfinite([characteristics.suspicion, *characteristics.ratings.values()]).all()


def test_saliency_map_lobulated_nodule_peaks_on_lobule():
    sphere_scan, mask = make_sphere_scan(10, 30)
    lobule = np.linalg.norm((VOXEL_CENTERS_LPS_MM - (7, 0, 0)) / (2, 1, 1), axis=-1) < 2.5
    scan = Scan.from_voxels("lobed", np.where(lobule, 30, sphere_scan.hu), GRID)
    lobule[mask.get_box_in_grid(GRID)] |= mask.voxels
    mask = Mask.from_voxels(lobule, GRID)
    saliency, crop = compute_saliency_map(scan, mask, load_models())
    assert (saliency.shape, crop.spacing_xyz_mm) == (crop.shape_zyx, GRID.spacing_xyz_mm)
    assert (saliency.dtype, saliency.min()) == (np.float32, 0)
    (scored,) = characterize_nodules(IsotropicVolume.from_scan(scan), [mask], load_models())
    assert saliency.max() == pytest.approx(scored.suspicion, abs=0.01)
    peak_lps_mm = crop.to_lps_mm(np.unravel_index(saliency.argmax(), saliency.shape))
    assert np.linalg.norm(peak_lps_mm - (7, 0, 0)) < 4.5
    assert max(saliency[0].max(), saliency[:, 0].max(), saliency[..., -1].max()) < 0.05


def test_evaluate_malignancy_stored_results_are_compared_with_diameter(run_cli, tmp_path):
    rows = ["seriesuid,coordX,coordY,coordZ,diameter_mm,malignancy", "absent,0,0,0,5,1"]
    for index, (diameter, hu, rating) in enumerate([(4, 30, 1), (15, 900, 1), (14, 30, 5)]):
        scan, _ = make_sphere_scan(diameter, hu, f"scan{index}")
        write_result(tmp_path, scan, analyze(scan, at_lps_mm=(0, 0, 0)))
        rows += [f"{scan.name},0,0,1,{diameter},{rating}", f"{scan.name},20,0,0,5,{rating}"]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    command = "evaluate", "malignancy", tmp_path, "--reference", tmp_path / "labels.csv"
    result = json.loads(run_cli(*command, "--json", "--plot", tmp_path / "roc.png")[1])
    assert (result["auc"], result["diameter_auc"]) == (1, 0.5)
    assert (result["nodules"], result["not_scored"], result["in_other_scans"]) == (3, 3, 1)
    assert result["groups"]["5 to 15 mm"]["difference"] == pytest.approx(1)
    assert (tmp_path / "roc.png").exists()
    assert "AUC of diameter  0.500" in run_cli(*command)[1]
