"""The output directory of `lungai analyze`."""

from pathlib import Path

import pytest

from compatibility.support.commands import run_command, run_json_command
from compatibility.support.expectations import (
    assert_keeps_names,
    assert_matches_release,
    collect_key_paths,
)
from compatibility.support.stored_files import list_files, read_json, read_rows

pytestmark = pytest.mark.usefixtures("released_files")

STORED_COLUMNS = [
    *("label", "coordX", "coordY", "coordZ", "probability", "fp_per_scan", "diameter_mm"),
    *("suspicion", "fingerprint", "models"),
]


def analyze_point(scan_name, expected_status=0):
    """Analyze one given point, so that the result does not depend on what a detector finds."""
    Path("points.csv").write_text(f"seriesuid,coordX,coordY,coordZ\n{scan_name},-27.8,52,-271.5\n")
    run_command(
        f"analyze scans/{scan_name}.nii.gz --out results --at points.csv --lung-crop",
        expected_status,
    )


@pytest.mark.parametrize(
    ("scan_path", "seriesuid"), [("scans/current", "1.2.3"), ("scans/prior.nii.gz", "prior")]
)
def test_export_of_released_results_lists_stored_findings(scan_path, seriesuid):
    run_command(f"export {scan_path} --results results --out output --format csv")

    (csv_path,) = Path("output", seriesuid).glob("*.csv")
    assert_matches_release(f"results/findings-{seriesuid}", read_rows(csv_path, STORED_COLUMNS))


def test_evaluate_malignancy_of_released_results_reads_stored_suspicions():
    Path("labels.csv").write_text(
        "seriesuid,coordX,coordY,coordZ,label\n"
        "1.2.3,-50.2,31.2,-289.5,1\n1.2.3,-27.8,52,-271.5,0\n"
        "prior,-50.2,31.2,-289.5,0\nprior,-27.8,52,-271.5,1\n"
    )

    result = run_json_command("evaluate malignancy results --reference labels.csv")

    figures = {key: result[key] for key in ("nodules", "malignant", "auc", "brier")}
    assert_matches_release("results/malignancy", figures)


def test_analyze_into_released_results_keeps_earlier_rows_and_files():
    marks, refused = read_rows("results/marks.csv"), read_rows("results/refused.csv")
    files = list_files("results")

    analyze_point("unread")

    new_marks = read_rows("results/marks.csv", list(marks[0]))
    assert [row for row in new_marks if row["seriesuid"] != "unread"] == marks
    assert read_rows("results/refused.csv", ["input", "cause"]) == refused
    assert {*files, "unread/findings.json", "unread/masks.nii.gz"} <= set(list_files("results"))


def test_analyze_with_other_options_keeps_released_result_as_outdated():
    released_bytes = Path("results/prior/findings.json").read_bytes()

    analyze_point("prior")

    outdated_paths = Path("results/.outdated").glob("prior-*/findings.json")
    assert released_bytes in [path.read_bytes() for path in outdated_paths]


def test_analyze_when_writing_findings_json_keeps_released_keys():
    analyze_point("unread")

    record = read_json("results/unread/findings.json")
    record["models"] = {}  # Keyed by the names of the shipped networks.
    record["seconds"] = {"total": record["seconds"]["total"]}
    for finding in record["findings"]:
        for estimate in ("side", "lobe", "spiculated"):  # Omitted when unknown.
            finding.pop(estimate, None)
    assert_keeps_names("results/keys", collect_key_paths(record))
