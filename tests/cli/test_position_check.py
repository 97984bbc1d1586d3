"""RAS tables given to `lungai analyze --at` and `lungai benchmark`."""

import numpy as np
import pytest

from napari_lungai.core.geometry import Geometry
from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.evaluation.position_check import check_point_positions
from napari_lungai.io.tables.table import write_table
from napari_lungai.io.volumes.volume_files import write_volume

GEOMETRY = Geometry((64, 64, 32), (1.0, 1.0, 1.0), (-32.0, -32.0, -16.0))
CENTERS_LPS_MM = np.array([(15.0, 15.0, 0.0), (15.0, -15.0, 0.0)])
CENTERS_RAS_MM = CENTERS_LPS_MM * (-1, -1, 1)


@pytest.fixture
def scan_path(tmp_path):
    """Write aerated lung with a solid 10 mm nodule at each of `CENTERS_LPS_MM`."""
    hu = np.full(GEOMETRY.shape_zyx, -850, np.int16)
    positions_lps_mm = GEOMETRY.to_lps_mm(np.moveaxis(np.indices(hu.shape), 0, -1))
    for center in CENTERS_LPS_MM:
        hu[np.linalg.norm(positions_lps_mm - center, axis=-1) < 5] = 30
    write_volume(tmp_path / "scan.nii.gz", hu, GEOMETRY)
    return tmp_path / "scan.nii.gz"


def write_labels(path, centers_mm):
    rows = [
        ("scan", *center, "patient", index % 2) for index, center in enumerate(centers_mm.tolist())
    ]
    write_table(path, ("seriesuid", "coordX", "coordY", "coordZ", "patient_id", "label"), rows)
    return path


def test_analyze_at_ras_points_are_refused_before_any_output(run_cli, scan_path, tmp_path):
    table = write_labels(tmp_path / "points.csv", CENTERS_RAS_MM)
    status, _, error = run_cli("analyze", scan_path, "--at", table, "--out", tmp_path / "out")
    assert status == 2
    assert "2 rows of points.csv lie on lung opacities only when read as RAS" in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("centers_mm", "cause"),
    [(CENTERS_RAS_MM, "only when read as RAS"), (CENTERS_LPS_MM, "more patients")],
    ids=["ras", "lps"],
)
def test_benchmark_only_ras_labels_are_refused_as_ras(run_cli, scan_path, centers_mm, cause):
    table = write_labels(scan_path.with_name("labels.csv"), centers_mm)
    status, _, error = run_cli("benchmark", table, "--out", scan_path.with_name("run"))
    assert status == 2
    assert cause in error


@pytest.mark.parametrize(
    "centers_mm",
    [CENTERS_LPS_MM, CENTERS_RAS_MM[:1], np.vstack([CENTERS_RAS_MM, CENTERS_LPS_MM[:1]])],
    ids=["lps", "one mirrored point", "mirrored and lps points"],
)
def test_check_point_positions_weak_evidence_is_accepted(scan_path, centers_mm, caplog):
    points = MarkTable.from_rows([("scan", center, 1.0) for center in centers_mm])
    with caplog.at_level("DEBUG", "napari_lungai.evaluation"):
        check_point_positions(points, "points.csv", [scan_path.with_name("missing.nii"), scan_path])
    assert "skips a scan" in caplog.text
