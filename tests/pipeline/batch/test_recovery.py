"""What a second `lungai analyze` does about damaged inputs and an interrupted first run."""

import errno
import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from napari_lungai.core.geometry import Geometry
from napari_lungai.io.volumes.volume_files import write_volume
from support.disk_faults import read_tree
from support.synthetic_data import make_ellipsoid_mask

GRID = Geometry((20, 20, 10), (1.0, 1.0, 2.0))


def write_scan(path, diameter_mm=8):
    hu = np.full(GRID.shape_zyx, -850, np.int16)
    nodule = make_ellipsoid_mask(GRID, (9, 9, 9), diameter_mm)
    hu[nodule.get_box_in_grid(GRID)][nodule.voxels] = 30
    write_volume(path, hu, GRID)
    return path


@pytest.fixture
def analyze(run_cli, tmp_path):
    return lambda *arguments: run_cli(
        "analyze", *arguments, "--lung-crop", "--out", tmp_path / "out"
    )


def read_marked_scans(directory):
    lines = (directory / "out/marks.csv").read_text().splitlines()[1:]
    return {line.partition(",")[0] for line in lines}


def test_analyze_scan_replaced_by_damaged_file_drops_its_marks(analyze, tmp_path):
    first = write_scan(tmp_path / "a.nii")
    second = write_scan(tmp_path / "b.nii", 9)
    analyze(first, second)
    assert read_marked_scans(tmp_path) == {"a", "b"}
    for path, expected in ((first, {"b"}), (second, set())):
        path.write_bytes(path.read_bytes()[:600])
        status, _, error = analyze(path)
        assert (status, ".outdated" in error, read_marked_scans(tmp_path)) == (2, True, expected)
    assert len(list(tmp_path.glob("out/.outdated/*/findings.json"))) == 2
    assert analyze(write_scan(first))[0] == 0
    assert read_marked_scans(tmp_path) == {"a"}
    assert not list(tmp_path.glob("out/marks-before-*"))


def test_analyze_unchanged_or_unreachable_scan_refused_keeps_its_marks(analyze, tmp_path):
    analyze(path := write_scan(tmp_path / "a.nii"))
    (points := tmp_path / "points.csv").write_text("seriesuid,coordX,coordY,coordZ\nb,9,9,9")
    os.utime(path, (0, 0))
    assert analyze(path, "--at", points)[0] == 2
    path.unlink()
    assert analyze(path)[0] == 2
    assert read_marked_scans(tmp_path) == {"a"}


def test_analyze_after_killed_run_removes_partial_files(analyze, tmp_path):
    analyze(path := write_scan(tmp_path / "a.nii"))
    for name in (".partial-99999999-marks.csv", "a/.partial-99999999-masks.nii.gz"):
        (tmp_path / "out" / name).touch()
    assert "already done" in analyze(path)[1]
    assert not list(tmp_path.rglob(".partial-*"))


def test_analyze_truncated_mask_is_written_again(analyze, tmp_path):
    analyze(path := write_scan(tmp_path / "a.nii"))
    mask_path = tmp_path / "out/a/masks.nii.gz"
    expected = mask_path.read_bytes()
    mask_path.write_bytes(expected[:-12])
    assert "already done" not in analyze(path)[1]
    assert mask_path.read_bytes() == expected
    mask_path.write_bytes(gzip.compress(gzip.decompress(expected) + bytes(16)))
    assert "already done" in analyze(path)[1]


@pytest.mark.parametrize("name", ["masks.nii.gz", "findings.json"])
def test_analyze_full_output_disk_keeps_earlier_result(analyze, tmp_path, monkeypatch, name):
    analyze(write_scan(tmp_path / "a.nii"))
    expected = read_tree(tmp_path / "out")
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **options):
        if "w" in mode and path.name.endswith(name) and path.is_relative_to(tmp_path / "out"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    status, _, error = analyze(write_scan(tmp_path / "a.nii", 10))
    assert (status, "free some space" in error) == (2, True)
    assert read_tree(tmp_path / "out") == expected
