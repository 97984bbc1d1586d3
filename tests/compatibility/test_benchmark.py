"""A benchmark's directory, and the classifier that was installed from it."""

from pathlib import Path

import pytest

import napari_lungai as lungai
from compatibility.support.commands import run_command, run_json_command
from compatibility.support.expectations import assert_matches_release, collect_key_paths
from compatibility.support.stored_files import list_files, read_json, read_rows

pytestmark = pytest.mark.usefixtures("released_files")

BENCHMARK_COMMAND = "benchmark benchmark-inputs/labels.csv --out benchmark --device cpu"


def compute_suspicions():
    """Score imported masks, so that the shipped segmentation has no influence."""
    run_command("import scans/unread.nii.gz scans/labels.nii.gz --device cpu")
    findings = lungai.Review(lungai.open_scan("scans/unread.nii.gz")).findings
    return [[finding.suspicion, *finding.suspicion_range] for finding in findings]


def test_benchmark_of_finished_directory_reuses_fits():
    file_names = list_files("benchmark")
    released_results = read_json("benchmark/results.json")
    released_predictions = read_rows("benchmark/predictions.csv")

    results = run_json_command(BENCHMARK_COMMAND)

    keys = ["model", "budget", "chosen", "training_seconds", "parameters", "flops", "ms", "auc"]
    assert_matches_release(
        "benchmark/models", [{key: row[key] for key in keys} for row in results["models"]]
    )
    assert collect_key_paths(results) >= collect_key_paths(released_results)
    columns = list(released_predictions[0])
    assert read_rows("benchmark/predictions.csv", columns) == released_predictions
    assert set(list_files("benchmark")) >= set(file_names)


def test_benchmark_of_interrupted_directory_resumes_from_stored_nodules():
    fit_path = Path("benchmark/models/radiomics/fit-0.json")
    released_fit = read_json(fit_path)
    fit_path.unlink()
    for scan_path in Path("benchmark-inputs").glob("s[1-9]*.nii.gz"):
        scan_path.unlink()

    run_command(BENCHMARK_COMMAND)

    fit = read_json(fit_path)
    assert fit.keys() >= released_fit.keys()
    assert fit["test"] == pytest.approx(released_fit["test"], abs=0.01)


def test_install_of_released_benchmark_copies_stored_classifier():
    installed_path = Path("home/classifier.safetensors")
    released_bytes = installed_path.read_bytes()
    run_command("install --shipped")
    assert not installed_path.exists()

    run_command("install benchmark --model radiomics")

    assert installed_path.read_bytes() == released_bytes


def test_installed_classifier_of_release_gives_released_suspicions():
    assert_matches_release("benchmark/suspicions", compute_suspicions(), tolerance=1e-3)
