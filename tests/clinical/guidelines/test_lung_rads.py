"""Lung-RADS v2022: its table and its notes."""

import pytest

from napari_lungai.clinical.guidelines import lung_rads
from napari_lungai.clinical.nodule import Exam, NoduleHistory
from support.guideline_cases import SCREENING_PATIENT, assess_follow_up, assess_nodules, make_nodule

AIRWAY = make_nodule(form="central_airway")
CYST = make_nodule(20, form="unilocular_cyst", wall_mm=2)
MULTILOCULAR = make_nodule(20, form="multilocular_cyst")


def classify(*nodules, **exam):
    return assess_nodules(nodules, **exam).scan["Lung-RADS"]


def classify_follow_up(current, earlier, days=365, category=None):
    return assess_follow_up(current, earlier, days, category=category)["Lung-RADS"]


def classify_status(diameter_mm, nodule_type, status, core_mm=0):
    nodule = make_nodule(diameter_mm, nodule_type, core_mm=core_mm)
    if status == "baseline":
        return classify(nodule).outcome
    earlier = make_nodule(diameter_mm - 2, nodule_type, core_mm=max(core_mm - 2, 0))
    return classify_follow_up(nodule, earlier if status == "growing" else None).outcome


@pytest.mark.parametrize(
    ("nodule_type", "status", "limit_mm", "limit_mm3", "expected"),
    [
        ("solid", "baseline", 6, 113, ["2", "3"]),
        ("solid", "baseline", 8, 268, ["3", "4A"]),
        ("solid", "baseline", 15, 1767, ["4A", "4B"]),
        ("solid", "new", 4, 34, ["2", "3"]),
        ("solid", "new", 6, 113, ["3", "4A"]),
        ("solid", "new", 8, 268, ["4A", "4B"]),
        ("solid", "growing", 8, 268, ["4A", "4B"]),
        ("juxtapleural", "baseline", 10, 524, ["2", "4A"]),
        ("juxtapleural", "new", 10, 524, ["2", "4B"]),
        ("part_solid", "baseline", 6, 113, ["2", "3"]),
        ("part_solid", "new", 6, 113, ["3", "4A"]),
        ("ground_glass", "baseline", 30, 14137, ["2", "3"]),
        ("ground_glass", "new", 30, 14137, ["2", "3"]),
        ("ground_glass", "growing", 30, 14137, ["2", "3"]),
    ],
)
def test_lung_rads_total_size_at_limit_changes_category(
    nodule_type, status, limit_mm, limit_mm3, expected
):
    assert [
        classify_status(size, nodule_type, status) for size in (limit_mm - 0.1, limit_mm)
    ] == expected
    nodules = [make_nodule(1, nodule_type, volume_mm3=size) for size in (limit_mm3 - 1, limit_mm3)]
    exam = Exam(size_by="volume")
    assert [
        lung_rads.categorize_by_size(nodule, status, exam).outcome for nodule in nodules
    ] == expected


@pytest.mark.parametrize(
    ("status", "limit_mm", "limit_mm3", "expected"),
    [
        ("baseline", 6, 113, ["3", "4A"]),
        ("baseline", 8, 268, ["4A", "4B"]),
        ("new", 4, 34, ["4A", "4B"]),
        ("growing", 4, 34, ["4A", "4B"]),
    ],
)
def test_lung_rads_solid_component_at_limit_changes_category(status, limit_mm, limit_mm3, expected):
    assert [
        classify_status(12, "part_solid", status, size) for size in (limit_mm - 0.1, limit_mm)
    ] == expected
    nodules = [make_nodule(12, "part_solid", core_mm3=size) for size in (limit_mm3 - 1, limit_mm3)]
    exam = Exam(size_by="volume")
    assert [
        lung_rads.categorize_by_size(nodule, status, exam).outcome for nodule in nodules
    ] == expected


@pytest.mark.parametrize(
    ("earlier_mm", "current_mm", "months", "expected"),
    [
        (6, 7.5, 12, False),
        (6, 7.6, 12, True),
        (6, 7.6, 3, True),
        (6.8, 8.3, 12, False),
        (6, 7, 3, False),
        (8, 6, 12, False),
        (6, 7.6, 24, None),
    ],
)
def test_grew_over_limit_within_year_is_growth(earlier_mm, current_mm, months, expected):
    assert lung_rads.exceeds_growth_threshold(earlier_mm, current_mm, months) is expected


@pytest.mark.parametrize(
    ("nodules", "expected"),
    [
        ([], "1: low-dose CT in 12 months"),
        ([make_nodule(20, benign="calcium")], "1:"),
        ([make_nodule(12, benign="fat")], "1:"),
        ([make_nodule(20, benign="proven")], "2: low-dose CT in 12 months"),
        ([make_nodule(form="subsegmental_airway")], "2:"),
        ([make_nodule(5, worrying=True)], "2:"),
        ([make_nodule(35, "part_solid", core_mm=5)], "3: low-dose CT in 6 months"),
        ([CYST.replace_fields(cyst_change="air_space_grows")], "3:"),
        ([make_nodule(5), make_nodule(9)], "4A: low-dose CT in 3 months"),
        ([AIRWAY], "4A:"),
        ([CYST], "4A:"),
        ([MULTILOCULAR], "4A:"),
        ([MULTILOCULAR.replace_fields(cyst_change="newly_multilocular")], "4A:"),
        ([make_nodule(9, "juxtapleural", spiculated=True)], "4A:"),
        ([CYST.replace_fields(cyst_change="wall_grows")], "4B: diagnostic CT"),
        ([MULTILOCULAR.replace_fields(cyst_change="denser")], "4B:"),
        ([make_nodule(5.5, slow_growth=True)], "4B:"),
        ([make_nodule(7, worrying=True)], "4X: diagnostic CT"),
    ],
)
def test_lung_rads_baseline_finding_gives_category_and_management(nodules, expected):
    assert classify(*nodules).text.startswith(expected)


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("prior_awaited", "0: compare with the earlier CT"),
        ("not_assessable", "0: further screening CT"),
        ("infection", "0: low-dose CT in 1 to 3 months"),
    ],
)
def test_lung_rads_incomplete_exam_is_category_0(reason, expected):
    assert classify(make_nodule(7), incomplete=reason).text == expected


@pytest.mark.parametrize(
    ("current", "earlier", "days", "prior_category", "expected"),
    [
        (make_nodule(7), make_nodule(7), 60, None, "3"),
        (make_nodule(7), make_nodule(7), 180, None, "2"),
        (make_nodule(9), make_nodule(9), 90, None, "3"),
        (make_nodule(9), make_nodule(9), 180, "3", "2"),
        (make_nodule(6.3), make_nodule(5.6), 365, None, "3"),
        (make_nodule(6.6), make_nodule(5), 365, None, "4A"),
        (make_nodule(8.6), make_nodule(7), 180, None, "4B"),
        (make_nodule(9), make_nodule(5), 450, None, "4B"),
        (make_nodule(30, "ground_glass"), make_nodule(30, "ground_glass"), 365, None, "2"),
        (make_nodule(32, "ground_glass"), make_nodule(31, "ground_glass"), 365, None, "2"),
        (make_nodule(8.5, "juxtapleural"), make_nodule(8.5), 365, None, "2"),
        (make_nodule(8.5, "juxtapleural"), make_nodule(8.5, "juxtapleural"), 365, "4B", "4B"),
        (CYST, make_nodule(20, "ground_glass"), 92, "2", "4A"),
        (MULTILOCULAR, CYST, 92, "4A", "4A"),
        (CYST, CYST, 92, "4A", "3"),
        (CYST.replace_fields(wall_mm=5), CYST, 92, "4A", "4B"),
        (CYST.replace_fields(wall_mm=5, cyst_change="air_space_grows"), CYST, 92, "4A", "4B"),
    ],
)
def test_lung_rads_follow_up_gives_stepped_category(
    current, earlier, days, prior_category, expected
):
    assert classify_follow_up(current, earlier, days, prior_category).outcome == expected


@pytest.mark.parametrize(
    ("earlier_mm", "days", "prior_category", "expected"),
    [
        (8, 7, "4A", "4A"),
        (8, 90, "4A", "4B"),
        (8, None, "4A", None),
        (8, 7, "4B", "4B"),
        (5, 30, "4A", "4B"),
    ],
)
def test_lung_rads_airway_nodule_persists_only_at_3_months(
    earlier_mm, days, prior_category, expected
):
    earlier = make_nodule(earlier_mm, form="central_airway")
    assert classify_follow_up(AIRWAY, earlier, days, prior_category).outcome == expected


def test_lung_rads_thin_walled_cyst_is_not_classified():
    assessment = assess_nodules([CYST.replace_fields(wall_mm=1.9)])
    assert assessment.nodules[1]["Lung-RADS"].outcome == "not classified"
    assert assessment.scan["Lung-RADS"].rule == "no nodule that it classifies"


def test_lung_rads_growing_subsegmental_airway_nodule_is_flagged():
    advice = classify_follow_up(make_nodule(9, form="subsegmental_airway"), make_nodule(4))
    assert "check the category" in advice.rationale


def test_lung_rads_slow_growth_prefers_biopsy_to_pet():
    assert "biopsy or surgical" in classify(make_nodule(9, slow_growth=True)).rationale


def test_lung_rads_diagnosed_lung_cancer_notes_scope():
    assert (
        "not screening"
        in classify(
            make_nodule(7), patient=SCREENING_PATIENT.replace_fields(cancer="lung")
        ).rationale
    )


def test_lung_rads_4b_with_other_input_missing_keeps_category():
    histories = [NoduleHistory(None), NoduleHistory(make_nodule(5))]
    advice = classify(make_nodule(20), make_nodule(5), histories=histories)
    assert (advice.outcome, advice.needs) == ("4B", ("days since the prior",))
