import errno
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from napari_lungai import Refusal, Scan
from napari_lungai.core.geometry import reorient_volume
from napari_lungai.io.analysis_results import collect_marks, write_result
from napari_lungai.io.tables.luna16 import read_marks
from support.disk_faults import read_tree
from support.synthetic_data import SCAN_GEOMETRY, make_analysis, make_noise_scan


def test_write_result_masks_use_source_geometry(tmp_path):
    voxels, grid = reorient_volume(
        make_noise_scan().hu, SCAN_GEOMETRY, (-1, 0, 0, 0, 0, -1, 0, 1, 0)
    )
    scan = Scan.from_voxels("coronal", voxels, grid)
    directory = write_result(tmp_path, scan, make_analysis(scan))
    masks = sitk.ReadImage(directory / "masks.nii.gz")
    assert masks.GetSize() == grid.size_xyz
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(masks)
    findings = json.loads((directory / "findings.json").read_text())["findings"]
    assert [finding["label"] for finding in findings] == [1, 2, 3]
    for finding in findings:
        label = finding["label"]
        assert np.allclose(shapes.GetCentroid(label), finding["center_lps_mm"], atol=0.01)
        assert shapes.GetPhysicalSize(label) == pytest.approx(finding["volume_mm3"], abs=0.01)


def test_collect_marks_second_run_keeps_earlier_marks(tmp_path):
    for scan in (make_noise_scan(0, "a"), make_noise_scan(1, "b"), make_noise_scan(1, "b")):
        write_result(tmp_path, scan, make_analysis(scan))
        collect_marks(tmp_path)
    assert read_marks(tmp_path / "marks.csv").scan_names == list("aaabbb")


def test_write_result_other_scan_with_same_name_is_refused(tmp_path):
    first = make_noise_scan(0, "ct")
    second = make_noise_scan(1, "ct")
    write_result(tmp_path, first, make_analysis(first))
    with pytest.raises(Refusal, match="another scan"):
        write_result(tmp_path, second, make_analysis(second))


@pytest.mark.parametrize("name", ["../outside", "..", "a\\b"])
def test_write_result_name_that_is_no_directory_name_is_refused(tmp_path, name):
    scan = make_noise_scan(name=name)
    with pytest.raises(Refusal, match="name"):
        write_result(tmp_path / "out", scan, make_analysis(scan))


@pytest.mark.parametrize("file_name", ["masks.nii.gz", "findings.json"])
def test_write_result_full_disk_keeps_earlier_result(tmp_path, monkeypatch, file_name):
    scan = make_noise_scan()
    analysis = make_analysis(scan)
    write_result(tmp_path, scan, analysis)
    expected = read_tree(tmp_path)
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **options):
        if "w" in mode and path.name.endswith(file_name) and path.is_relative_to(tmp_path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(Refusal, match="free some space"):
        write_result(tmp_path, scan, replace(analysis, findings=analysis.findings[:1]))
    assert read_tree(tmp_path) == expected
