import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_lungai.core.errors import Refusal
from napari_lungai.core.tables.ratings import (
    CadMarkVerdict,
    CaseReading,
    RatedCadMark,
    RatedMark,
    RatingDataset,
    ReaderOverlap,
    TruthLesion,
)
from napari_lungai.report.reader_study_page import render_reader_study_page
from napari_lungai.report.reader_study_text import format_reader_study_results
from napari_lungai.stats.mrmc.analysis import analyze_ratings
from napari_lungai.stats.mrmc.rating_arrays import RatingArrays
from napari_lungai.stats.mrmc.reader_metrics import iter_area_metrics, iter_operating_point_metrics
from support.simulated_readers import simulate_aided_study

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
STUDY = simulate_aided_study()


def filter_readings(study, keep):
    """Keep the rows of the readings for which `keep(arm, reader, case)` is true."""
    rows = {
        name: [row for row in getattr(study, name) if keep(row.arm, row.reader, row.case)]
        for name in ("readings", "marks", "cad_mark_verdicts", "answers", "overlaps")
    }
    return replace(study, **rows)


def select_cases(study, cases):
    return replace(
        filter_readings(study, lambda arm, reader, case: case in cases),
        cases=[case for case in study.cases if case in cases],
        lesions=[lesion for lesion in study.lesions if lesion.case in cases],
        model_marks=[mark for mark in study.model_marks if mark.case in cases],
    )


def test_analyze_ratings_tiny_study_matches_manual_calculation():
    marks = [("a", "1", 4), ("a", "1", 2), ("a", None, 1), ("b", "1", 2), ("c", None, 3)]
    study = RatingDataset(
        ["aided"],
        ["r"],
        "abcd",
        [TruthLesion("a", "1"), TruthLesion("a", "2"), TruthLesion("b", "1")],
        [CaseReading("aided", "r", case, seconds=10 * n) for n, case in enumerate("abcd")],
        [RatedMark("aided", "r", *mark) for mark in marks],
        [
            RatedCadMark("a", "1", 0.9),
            RatedCadMark("a", "2", 0.1, False),
            RatedCadMark("c", None, 0.8),
        ],
        [
            CadMarkVerdict("aided", "r", "a", True, "corrected"),
            CadMarkVerdict("aided", "r", "c", False, "undecided"),
        ],
        overlaps=[ReaderOverlap("the model", "aided", "r", "a", 0.6)],
    )
    result = analyze_ratings(study).results
    measures = result["measures"]
    assert {key: metric["readers"][0][0]["value"] for key, metric in measures.items()} == (
        pytest.approx(
            {
                "wafroc": (0.5 * 2 + 0.5 * 0.5 + 1) / 4,
                "auc": 3 / 4,
                "sensitivity": 2 / 3,
                "fp_per_scan": 2 / 4,
                "seconds": 15,
                "true_marks_kept": 1,
                "false_marks_kept": 0,
                "sensitivity_marked": 1,
                "sensitivity_missed": 1 / 2,
            }
        )
    )
    model = [measures[key]["model"]["value"] for key in ("wafroc", "sensitivity", "fp_per_scan")]
    assert model == pytest.approx([(0.5 * 2 + 0.5 * 1 + 0.5) / 4, 1 / 3, 1 / 4])
    assert result["verdicts"][0]["false_marks"]["undecided"] == 1
    assert result["dice"][0]["readers"] == {"r": 0.6}
    stricter = analyze_ratings(study, threshold=3).results["measures"]
    assert stricter["sensitivity"]["arms"][0]["value"] == pytest.approx(1 / 3)
    assert stricter["fp_per_scan"]["arms"][0]["value"] == 1 / 4


@pytest.mark.parametrize("cases", [STUDY.cases[:12], STUDY.cases[1:14:2]], ids=["both", "diseased"])
def test_jackknife_unfinished_study_equals_leave_one_out(cases):
    def compute_jackknives(study):
        arrays = RatingArrays(study)
        return [
            m.jackknife
            for m in (
                *iter_area_metrics(arrays, True),
                *iter_operating_point_metrics(arrays, True, None),
            )
        ]

    study = filter_readings(
        select_cases(STUDY, cases), lambda _, *reading: reading != ("reader 2", "scan 4")
    )
    jackknives = compute_jackknives(study)
    for index, case in enumerate(cases):
        for jackknife, expected in zip(
            jackknives, compute_jackknives(select_cases(study, {*cases} - {case})), strict=True
        ):
            np.testing.assert_allclose(jackknife.leave_one_out[..., index], expected.values)


def test_analyze_ratings_without_normal_cases_uses_wafroc1():
    marks = [("a", "1", 3), ("a", None, 2), ("b", "1", 1)]
    study = RatingDataset(
        ["x"],
        ["r"],
        "ab",
        [TruthLesion("a", "1"), TruthLesion("b", "1")],
        [CaseReading("x", "r", case) for case in "ab"],
        [RatedMark("x", "r", *mark) for mark in marks],
    )
    result = analyze_ratings(study).results
    assert (result["figure_of_merit"], result["fom"]) == ("wAFROC1", [[3 / 4]])


def test_analyze_ratings_unfinished_reader_warns_and_keeps_other_readers_cases():
    unread = {("aided", "reader 2", case) for case in STUDY.cases[30:]}
    result = analyze_ratings(filter_readings(STUDY, lambda *reading: reading not in unread)).results
    assert not result["complete"]
    assert "10 of 320 readings missing (10 by 'reader 2'" in result["warnings"][0]
    expected = analyze_ratings(STUDY).results["fom"]
    expected[1][1] = analyze_ratings(select_cases(STUDY, STUDY.cases[:30])).results["fom"][1][1]
    assert result["fom"] == expected
    assert 0 < result["p"] < 1


def test_analyze_ratings_reader_missing_an_arm_is_left_out_with_warning():
    result = analyze_ratings(
        filter_readings(STUDY, lambda *p: p[:2] != ("aided", "reader 4"))
    ).results
    assert "leaves out reader 'reader 4'" in result["warnings"][1]
    three = replace(
        filter_readings(STUDY, lambda *p: p[1] != "reader 4"), readers=STUDY.readers[:3]
    )
    assert result["p"] == pytest.approx(analyze_ratings(three).results["p"])
    assert result["fom"][0][3] > 0.5


def test_analyze_ratings_barely_read_third_arm_is_left_out():
    study = simulate_aided_study(arms=("unaided", "aided", "later"))
    result = analyze_ratings(
        filter_readings(study, lambda *p: p[0] != "later" or p[1] == "reader 1")
    ).results
    assert "leaves out arm 'later'" in result["warnings"][1]
    assert result["ndf"] == 1


def test_analyze_ratings_identical_arms_give_no_p_value():
    first = filter_readings(STUDY, lambda arm, *_: arm == "unaided")
    twice = {
        name: [*getattr(first, name), *(r._replace(arm="aided") for r in getattr(first, name))]
        for name in ("readings", "marks")
    }
    result = analyze_ratings(replace(first, **twice)).results
    assert result["p"] is None
    assert "does not vary" in result["warnings"][0]


def test_analyze_ratings_model_comparison_is_paired_by_case():
    # Readers who all copy the model differ from it by nothing, whichever cases are drawn.
    copies = [
        RatedMark(arm, reader, *mark[:3])
        for arm in STUDY.arms
        for reader in STUDY.readers
        for mark in STUDY.model_marks
    ]
    copied = analyze_ratings(replace(STUDY, marks=copies)).results["measures"]["wafroc"]["model"]
    assert copied["se"] > 0.01
    assert [(gap["value"], gap["se"]) for gap in copied["readers_minus_model"]] == [(0, None)] * 2
    real = analyze_ratings(STUDY).results["measures"]["wafroc"]
    gap = real["arms"][1]["value"] - real["model"]["value"]
    assert real["model"]["readers_minus_model"][1]["value"] == pytest.approx(gap)


def test_analyze_ratings_agreement_statistic_follows_question_scale():
    rows = [row for row in analyze_ratings(STUDY).results["agreement"] if row["arm"] == "aided"]
    assert [(row["subject"], row["statistic"]) for row in rows] == [
        ("Lesion found", "kappa"),
        ("Lesion found, the model included", "kappa"),
        ("Case rating", "weighted kappa"),
        ("Case rating", "ICC"),
        ("Diameter", "ICC"),
        ("Type", "kappa"),
    ]
    assert rows[4]["value"] > 0.7
    assert rows[4]["n"] < rows[4]["of"]  # not every reader found every lesion


def test_analyze_ratings_without_readings_is_refused():
    with pytest.raises(Refusal, match="No reading is finished"):
        analyze_ratings(filter_readings(STUDY, lambda *_: False))


TINY = simulate_aided_study(reader_count=2, case_count=6)


@given(st.sets(st.sampled_from(TINY.cases), min_size=1), st.data(), st.booleans())
def test_analyze_ratings_any_partial_study_gives_valid_results(cases, data, located):
    study = select_cases(TINY, cases)
    finished = data.draw(st.sets(st.sampled_from([row[:3] for row in study.readings]), min_size=1))
    study = filter_readings(study, lambda *reading: reading in finished)
    result = analyze_ratings(study if located else replace(study, marks=None)).results
    assert result["complete"] == (len(finished) == 4 * len(cases))
    assert result["p"] is not None or result["warnings"]
    assert ("unfinished" in format_reader_study_results(result)) != result["complete"]
    json.dumps(result, allow_nan=False)


@settings(max_examples=4)
@given(st.sets(st.sampled_from(TINY.cases), min_size=1, max_size=2), st.booleans())
def test_render_reader_study_page_too_few_cases_says_arms_are_not_compared(cases, located):
    study = select_cases(TINY, cases)
    page = render_reader_study_page(
        analyze_ratings(study if located else replace(study, marks=None))
    )
    assert "The arms are not compared" in page
