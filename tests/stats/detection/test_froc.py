import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_lungai import Refusal
from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.stats.detection.froc import CURVE_FP_RATES, compute_froc
from napari_lungai.stats.detection.matching import match_marks


def make_table(*rows):
    """Rows of scan, x and value."""
    scans, x, values = zip(*rows, strict=True)
    return MarkTable(list(scans), np.outer(x, [1.0, 0, 0]), np.array(values, float))


@pytest.mark.parametrize("name", ["deeplung_dpn26", "deepseed_full_fold", "deepseed_as_published"])
def test_evaluate_detection_published_submission_matches_luna16_script(
    shared_directory, run_cli, tmp_path, name
):
    directory = shared_directory / "reference/luna16"
    case = json.loads((directory / "expected.json").read_text())["cases"][name]
    status, output, _ = run_cli(
        *("evaluate", "detection", directory / case["submission"], "--json"),
        *(
            "--reference",
            directory / "annotations.csv.gz",
            "--scans",
            directory / case["seriesuids"],
        ),
        *("--excluded", directory / "annotations_excluded.csv.gz", "--plot", tmp_path / "froc.png"),
    )
    result = json.loads(output)
    assert status == 0
    assert result["counts"] == case["counts"]
    assert result["sensitivity"] == pytest.approx(case["sensitivity"], abs=1e-6)
    assert result["cpm"] == pytest.approx(case["cpm"], abs=1e-6)
    assert (tmp_path / "froc.png").read_bytes().startswith(b"\x89PNG")
    if published := case.get("published_bootstrap"):
        bounds = np.transpose([published["lower"], published["upper"]])
        assert np.allclose(
            result["sensitivity_interval"], bounds, atol=published["tolerance_bounds"]
        )


def test_match_marks_duplicates_and_exclusions_are_ignored():
    marks = make_table(("a", 0, 0.9), ("a", 1, 0.8), ("a", 3, 0.7), ("a", 54, 0.6), ("z", 0, 1))
    matches = match_marks(
        marks, make_table(("a", 0, 6), ("b", 0, 6)), make_table(("a", 50, -1)), ["a", "b"]
    )
    assert matches.nodules.scores.tolist() == [0.9, -np.inf]
    assert matches.false_positives.scores.tolist() == [0.7]  # on the radius is outside
    assert matches.counts["ignored_on_excluded"] == matches.counts["ignored_double_detections"] == 1


def test_match_marks_mismatched_scan_names_are_refused():
    with pytest.raises(Refusal, match="No mark is on a listed scan"):
        match_marks(
            make_table(("11", 0, 1)), make_table(("10", 0, 5)), MarkTable.create_empty(), ["10"]
        )
    with pytest.raises(Refusal, match="has 010 where a table has 10"):
        match_marks(
            make_table(("10", 0, 1)), make_table(("010", 0, 5)), MarkTable.create_empty(), ["010"]
        )


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6), st.integers(0, 5)), min_size=1)
)
def test_compute_froc_any_marks_equals_curve_through_every_score(rows):
    marks = make_table(*((scan, 20 * position, score) for scan, position, score in rows))
    reference = make_table(("a", 0, 5), ("a", 20, 5), ("b", 0, 5))
    matches = match_marks(marks, reference, MarkTable.create_empty(), list("abc"))
    thresholds = np.arange(6, -1, -1)[:, None]
    fp_rates = (matches.false_positives.scores >= thresholds).sum(1) / 3
    sensitivities = (matches.nodules.scores >= thresholds).mean(1)
    assert compute_froc(matches).sensitivities == pytest.approx(
        np.interp(CURVE_FP_RATES, fp_rates, sensitivities)
    )


def test_evaluate_detection_unmarked_scan_and_unlisted_exclusions_warn(run_cli, tmp_path):
    for name, rows in (("marks", "a"), ("reference", "ab"), ("excluded", "z"), ("scans", "ab")):
        lines = ["seriesuid,coordX,coordY,coordZ,probability,diameter_mm"]
        (tmp_path / f"{name}.csv").write_text("\n".join(lines + [f"{r},0,0,0,1,8" for r in rows]))
    options = [f"--{name}={tmp_path / name}.csv" for name in ("reference", "excluded", "scans")]
    plot = tmp_path / "new/froc.png"
    text = run_cli("evaluate", "detection", tmp_path / "marks.csv", *options, "--plot", plot)[1]
    assert "count as missed: 1 of 2, such as b." in text
    assert "None of the excluded findings" in text
    assert plot.exists()
