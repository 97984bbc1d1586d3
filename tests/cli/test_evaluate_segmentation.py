import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from napari_lungai.core.geometry import reorient_volume
from napari_lungai.io.analysis_results import write_result
from napari_lungai.io.volumes.volume_files import write_volume
from support.synthetic_data import (
    NODULE_CENTERS_LPS_MM,
    SCAN_GEOMETRY,
    make_analysis,
    make_ellipsoid_mask,
    make_noise_scan,
)

NAMES = [f"scan {number}" for number in range(10)]


def make_label_volume(diameters, values=(1, 1, 1)):
    voxels = np.zeros(SCAN_GEOMETRY.shape_zyx, np.uint8)
    for center, diameter, value in zip(NODULE_CENTERS_LPS_MM, diameters, values, strict=False):
        mask = make_ellipsoid_mask(SCAN_GEOMETRY, center, diameter)
        voxels[mask.get_box_in_grid(SCAN_GEOMETRY)][mask.voxels] = value
    return voxels


def write_masks(directory, voxels, grid=SCAN_GEOMETRY, suffix=".nii.gz", names=NAMES):
    directory.mkdir()
    for name in names:
        write_volume(directory / f"{name}{suffix}", voxels, grid)
    return directory


@pytest.fixture
def evaluate(run_cli, tmp_path):
    reference = write_masks(tmp_path / "reference", make_label_volume((5, 12)))
    return lambda masks, *options: run_cli(
        "evaluate", "segmentation", masks, "--reference", reference, *options
    )


def test_evaluate_segmentation_reoriented_masks_agree_fully(evaluate, tmp_path):
    coronal = reorient_volume(
        make_label_volume((5, 12), (7, 3)), SCAN_GEOMETRY, (-1, 0, 0, 0, 0, 1, 0, -1, 0)
    )
    masks = write_masks(tmp_path / "masks", *coronal, ".nrrd", NAMES[:8])
    result = json.loads(evaluate(masks, "--json")[1])
    groups = result["systems"][str(masks)]
    counts = {name: group["nodules"] for name, group in groups.items()}
    assert counts == {"all": 16, "3 to under 6 mm": 8, "10 mm and over": 8}
    assert groups["all"]["figures"]["dice"]["value"] == pytest.approx(1)
    assert groups["all"]["figures"]["hd95_mm"]["value"] == pytest.approx(0, abs=1e-3)
    assert result["unpaired"] == {"masks": [], "reference": NAMES[8:]}


def test_evaluate_segmentation_missed_nodules_count_and_tests_are_corrected(evaluate, tmp_path):
    for name in NAMES:
        scan = make_noise_scan(name=name)
        write_result(tmp_path / "results", scan, make_analysis(scan, diameters_mm=(5, 12, 8)))
    worse = write_masks(tmp_path / "worse", make_label_volume((7,)))
    table = tmp_path / "nodules.csv"
    rows = [
        f"{n}.nii.gz;{kind};{i}" for n in NAMES for i, kind in ((1, "Part solid"), (2, "SOLID"))
    ]
    table.write_text("\n".join(["Our nodules", "SeriesUID;Type;Label", *rows]))
    files = ("--plot", tmp_path / "plot.png", "--rows", tmp_path / "rows.csv", "--nodules", table)
    result = json.loads(evaluate(tmp_path / "results", "--versus", worse, *files, "--json")[1])
    groups = result["systems"][str(worse)]
    assert (groups["type part-solid"]["missed"], groups["type solid"]["missed"]) == (0, 10)
    dice = result["tests"][0]
    assert dice["difference"]["value"] > 0.5
    assert dice["p"] == pytest.approx(2 / 2**10, rel=0.3)
    assert dice["holm_p"] == pytest.approx(4 * dice["p"])
    assert (pd.read_csv(tmp_path / "rows.csv").dice == 0).sum() == 10
    assert (tmp_path / "plot.png").stat().st_size > 10_000
    assert (
        "20 nodules in 10 scans, 10 missed" in evaluate(worse, "--versus", tmp_path / "results")[1]
    )


@pytest.mark.parametrize(
    ("voxels", "grid", "names", "cause"),
    [
        (
            make_label_volume((5,)),
            replace(SCAN_GEOMETRY, spacing_xyz_mm=(1.0, 1.0, 1.0)),
            NAMES,
            "own grid",
        ),
        (make_label_volume((5,)) * np.float32(0.9), SCAN_GEOMETRY, NAMES, "probabilities"),
        (make_noise_scan().hu, SCAN_GEOMETRY, NAMES, "not scans"),
        (make_label_volume((5,)), SCAN_GEOMETRY, ["another"], "same names"),
        (make_label_volume((5,)), SCAN_GEOMETRY, [], "holds no masks"),
    ],
)
def test_evaluate_segmentation_invalid_masks_are_refused(
    evaluate, tmp_path, voxels, grid, names, cause
):
    status, _, error = evaluate(write_masks(tmp_path / "masks", voxels, grid, names=names))
    assert (status, cause in error) == (2, True)


def test_evaluate_segmentation_reader_bits_need_their_option(run_cli, tmp_path):
    bits = sum(
        make_label_volume((diameter,), (1 << bit,)) for bit, diameter in enumerate((5, 7, 9, 11))
    )
    masks = write_masks(tmp_path / "masks", make_label_volume((9,)))
    readers = write_masks(tmp_path / "bits", bits)
    command = ("evaluate", "segmentation", masks, "--reference", readers)
    assert "--reader-bits" in run_cli(*command)[2]
    assert "1.000 (1.000 to 1.000)" in run_cli(*command, "--reader-bits")[1].splitlines()[1]


def test_evaluate_segmentation_reference_without_consensus_is_reported(run_cli, tmp_path):
    one_reader = (make_label_volume((5,)) > 0).astype(np.uint8)
    reference = write_masks(tmp_path / "reference", 3 * one_reader)
    write_volume(reference / f"{NAMES[0]}.nii.gz", one_reader, SCAN_GEOMETRY)
    masks = write_masks(tmp_path / "masks", one_reader)
    text = run_cli("evaluate", "segmentation", masks, "--reference", reference, "--reader-bits")[1]
    assert text.startswith("Not scored, the reference having no nodule there: 1 files")
