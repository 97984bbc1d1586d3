"""Scan names and coordinate systems in the tables of `lungai evaluate`."""

import json

import numpy as np
import pytest

from napari_lungai.io.tables.table import write_table

COLUMNS = ("seriesuid", "coordX", "coordY", "coordZ")
SCANS = [f"scan-{number}" for number in range(12)]
CENTERS = np.random.default_rng(0).uniform(20, 120, (len(SCANS), 3)).round(2)


def build_rows(names=SCANS, ras_count=0):
    centers = CENTERS.copy()
    centers[:ras_count, :2] *= -1
    return [(name, *center) for name, center in zip(names, centers.tolist(), strict=True)]


@pytest.fixture
def evaluate(run_cli, tmp_path, monkeypatch):
    """Run a command on a system that finds every nodule but the last."""
    monkeypatch.chdir(tmp_path)
    marks = [(*row, 0.9 - index / 20, index % 2) for index, row in enumerate(build_rows()[:-1])]
    write_table(tmp_path / "marks.csv", (*COLUMNS, "probability", "suspicion"), marks)
    write_table(tmp_path / "scans.csv", ["seriesuid"], ([name] for name in SCANS))

    def run(command, reference_rows):
        rows = [(*row, 8 + index, index % 2) for index, row in enumerate(reference_rows)]
        write_table(tmp_path / "reference.csv", (*COLUMNS, "diameter_mm", "label"), rows)
        options = ["--scans", "scans.csv"] if command == "detection" else []
        arguments = ["marks.csv", "--reference", "reference.csv", *options, "--json"]
        return run_cli("evaluate", command, *arguments)

    return run


@pytest.mark.parametrize("command", ["detection", "malignancy"])
def test_evaluate_names_with_volume_suffixes_give_the_same_result(evaluate, command):
    names = [f"{SCANS[0]}.nii.gz", f"{SCANS[1]}.MHD", *SCANS[2:]]
    expected = json.loads(evaluate(command, build_rows())[1])
    assert json.loads(evaluate(command, build_rows(names))[1]) == expected


@pytest.mark.parametrize("command", ["detection", "malignancy"])
@pytest.mark.parametrize("name", ["scan-0.zip", "ct/scan-0", "D:\\ct\\scan-0", "scan_0"])
def test_evaluate_similar_scan_name_is_refused_by_name(evaluate, command, name):
    status, _, error = evaluate(command, build_rows([name, *SCANS[1:]]))
    assert status == 2
    assert f"has scan-0 where a table has {name}" in error


@pytest.mark.parametrize("command", ["detection", "malignancy"])
@pytest.mark.parametrize("ras_count", [2, len(SCANS)])
def test_evaluate_ras_rows_are_refused(evaluate, command, ras_count):
    status, _, error = evaluate(command, build_rows(ras_count=ras_count))
    assert status == 2
    assert "scan-0, so one of them has RAS" in error


def test_evaluate_detection_rows_of_unlisted_scans_are_ignored(evaluate):
    _, output, _ = evaluate("detection", [*build_rows(), ("another", 1, 2, 3)])
    assert json.loads(output)["counts"]["nodules"] == len(SCANS)


def test_evaluate_consensus_one_reader_in_ras_is_refused(run_cli, tmp_path):
    ras_counts = {"A": 0, "B": 0, "C": len(SCANS)}
    rows = [(*row, 8, name) for name, n in ras_counts.items() for row in build_rows(ras_count=n)]
    write_table(tmp_path / "readers.csv", (*COLUMNS, "diameter_mm", "reader"), rows)
    status, _, error = run_cli("evaluate", "consensus", tmp_path / "readers.csv", "--out", tmp_path)
    assert status == 2
    assert "Reader C matches the other readers" in error
