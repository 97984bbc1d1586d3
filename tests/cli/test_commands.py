import json
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from napari_lungai.core.geometry import reorient_volume
from napari_lungai.io.tables.luna16 import read_marks
from napari_lungai.io.volumes.volume_files import write_volume
from support.synthetic_data import LIDC_0001_NODULE_LPS_MM, SCAN_GEOMETRY, make_noise_scan


@pytest.fixture
def crop_path(tmp_path):
    write_volume(
        tmp_path / "piece.nrrd",
        *reorient_volume(make_noise_scan().hu, SCAN_GEOMETRY, (-1, 0, 0, 0, -1, 0, 0, 0, 1)),
    )
    return tmp_path / "piece.nrrd"


def test_analyze_real_scan_detects_segments_and_scores_nodule(
    run_cli, lidc_0001_directory, tmp_path
):
    status, _, error = run_cli("analyze", lidc_0001_directory, "--out", tmp_path)
    assert (status, error) == (0, "")
    marks = read_marks(tmp_path / "marks.csv")
    result = json.loads((tmp_path / marks.scan_names[0] / "findings.json").read_text())
    best = result["findings"][0]
    assert np.linalg.norm(np.subtract(best["center_lps_mm"], LIDC_0001_NODULE_LPS_MM)) < 3
    assert best["diameter_mm"] == pytest.approx(23.35, rel=0.15)  # the readers' mean
    assert best["suspicion"] > 0.7  # they rated it 5, 5, 5 and 4
    assert len(marks.scan_names) > 2 * len(result["findings"])
    assert {"format", "scan", "models", "seconds"} <= set(result)
    masks = sitk.ReadImage(tmp_path / marks.scan_names[0] / "masks.nii.gz")
    assert masks[masks.TransformPhysicalPointToIndex(LIDC_0001_NODULE_LPS_MM)] == best["label"]


def test_info_reoriented_file_reports_source_geometry(run_cli, crop_path):
    properties, image = (
        json.loads(run_cli("info", crop_path, "--json")[1]),
        sitk.ReadImage(crop_path),
    )
    assert properties["size"] == list(image.GetSize())
    assert properties["origin"] == pytest.approx(image.GetOrigin())
    assert properties["direction"] == pytest.approx(image.GetDirection())
    assert (properties["hu_min"], properties["hu_max"], properties["warnings"]) == (-1000, 199, [])


def test_analyze_missing_scan_is_reported_and_others_are_analyzed(run_cli, crop_path, tmp_path):
    points = tmp_path / "points.csv"
    points.write_text("seriesuid;coordX;coordY;coordZ\npiece;5,5;35;-280\npiece;0;30;-290\n")
    output = tmp_path / "out"
    status, _, error = run_cli(
        "analyze", tmp_path / "gone.nii", crop_path, "--at", points, "--out", output
    )
    assert status == 2
    assert "gone.nii does not exist" in error
    assert read_marks(output / "marks.csv").scan_names == ["piece", "piece"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "out"], "No lungs"),
        (["--out", "out", "--device", "tpu"], "no device"),
        (["--out", "out", "--at", "out/marks.csv"], "overwrite"),
        (["--out", "piece.nrrd", "--lung-crop"], "cannot be used"),
    ],
)
def test_analyze_refusal_is_one_line_with_status_2(run_cli, crop_path, monkeypatch, options, cause):
    monkeypatch.chdir(crop_path.parent)
    status, output, error = run_cli("analyze", crop_path, *options)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert cause in error


def test_open_scan_and_review_import_neither_torch_nor_napari(crop_path):
    script = (
        "import sys, napari_lungai as l, napari_lungai.cli.main;"
        "l.Review(l.open_scan(sys.argv[1])); print({'torch', 'napari'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script, crop_path], capture_output=True, text=True)
    assert run.stdout == "set()\n"


@pytest.mark.parametrize(("value", "is_logged"), [("1", True), ("0", False)])
def test_main_debug_variable_controls_logging(tmp_path, monkeypatch, value, is_logged):
    monkeypatch.setenv("LUNGAI_DEBUG", value)
    script = "from napari_lungai.cli.main import main; main()"
    command = [sys.executable, "-c", script, "info", tmp_path / "missing.nii"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 2
    assert ("DEBUG napari_lungai.cli.main" in run.stderr) == is_logged
