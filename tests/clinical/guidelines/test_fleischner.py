"""Fleischner 2017: its table and its recommendations."""

import pytest

from support.guideline_cases import (
    INCIDENTAL_PATIENT,
    LOW_RISK_PATIENT,
    assess_follow_up,
    assess_nodules,
    make_nodule,
)

WORK_UP = "consider_ct_3m_or_pet_or_tissue"
LYMPH_NODE = make_nodule(9, "juxtapleural")


def advise(*nodules, patient=LOW_RISK_PATIENT):
    return assess_nodules(nodules, patient).scan["Fleischner"]


def advise_follow_up(current, earlier, days=365):
    return assess_follow_up(current, earlier, days, LOW_RISK_PATIENT)["Fleischner"]


@pytest.mark.parametrize(
    ("count", "risk", "small", "medium", "large"),
    [
        (1, "low", "none", "ct_6_12m_then_consider_18_24m", WORK_UP),
        (1, "high", "optional_ct_12m", "ct_6_12m_then_18_24m", WORK_UP),
        (2, "low", "none", "ct_3_6m_then_consider_18_24m", "ct_3_6m_then_consider_18_24m"),
        (2, "high", "optional_ct_12m", "ct_3_6m_then_18_24m", "ct_3_6m_then_18_24m"),
    ],
)
def test_fleischner_solid_nodule_follows_table(count, risk, small, medium, large):
    patient = INCIDENTAL_PATIENT.replace_fields(risk=risk)
    steps = [
        advise(*[make_nodule(size_mm)] * count, patient=patient).outcome for size_mm in (5, 6, 8, 9)
    ]
    assert steps == [small, medium, medium, large]


@pytest.mark.parametrize(
    ("count", "nodule_type", "diameter_mm", "core_mm", "expected"),
    [
        (1, "ground_glass", 5, 0, "none"),
        (1, "ground_glass", 6, 0, "ct_6_12m_then_every_2y_to_5y"),
        (1, "part_solid", 5, 2, "none"),
        (1, "part_solid", 6, 3, "ct_3_6m_then_yearly_5y"),
        (1, "part_solid", 12, 5, "ct_3_6m_then_yearly_5y"),
        (1, "part_solid", 12, 6, "ct_3_6m_highly_suspicious_if_persistent"),
        (1, "part_solid", 14, 8, "ct_3_6m_highly_suspicious_if_persistent"),
        (1, "part_solid", 14, 9, "pet_or_biopsy_or_resection"),
        (2, "ground_glass", 5, 0, "ct_3_6m_then_consider_2y_4y"),
        (2, "ground_glass", 6, 0, "ct_3_6m_then_by_most_suspicious"),
    ],
)
def test_fleischner_subsolid_nodule_follows_table(
    count, nodule_type, diameter_mm, core_mm, expected
):
    nodule = make_nodule(diameter_mm, nodule_type, core_mm=core_mm)
    assert advise(*[nodule] * count, patient=INCIDENTAL_PATIENT).outcome == expected


def test_fleischner_age_limit_is_35():
    steps = [
        advise(make_nodule(5), patient=LOW_RISK_PATIENT.replace_fields(age=age)).outcome
        for age in (34, 35)
    ]
    assert steps == ["not_applicable", "none"]


def test_fleischner_typical_lymph_node_needs_no_follow_up():
    assert advise(LYMPH_NODE, patient=INCIDENTAL_PATIENT).outcome == "none"
    assert advise(make_nodule(10, "juxtapleural")).outcome == WORK_UP


def test_fleischner_lymph_node_does_not_make_nodule_multiple():
    assert (
        advise(make_nodule(7), make_nodule(4, "juxtapleural")).outcome
        == "ct_6_12m_then_consider_18_24m"
    )


@pytest.mark.parametrize(
    ("signs", "cancer"),
    [
        ({"spiculated": True}, "none"),
        ({"fissure_displaced": True}, "none"),
        ({}, "over_5_years_ago"),
    ],
)
def test_fleischner_atypical_lymph_node_gets_ct_at_6_to_12_months(signs, cancer):
    advice = advise(
        LYMPH_NODE.replace_fields(**signs), patient=LOW_RISK_PATIENT.replace_fields(cancer=cancer)
    )
    assert advice.text == "Consider CT at 6 to 12 months"


def test_fleischner_cancer_history_with_other_nodule_is_not_applicable():
    advice = advise(
        LYMPH_NODE,
        make_nodule(12),
        patient=LOW_RISK_PATIENT.replace_fields(cancer="within_5_years"),
    )
    assert advice.outcome == "not_applicable"


@pytest.mark.parametrize(
    "dominant",
    [make_nodule(24, spiculated=True), make_nodule(10, spiculated=True), make_nodule(15)],
)
@pytest.mark.parametrize("patient", [LOW_RISK_PATIENT, INCIDENTAL_PATIENT])
def test_fleischner_dominant_nodule_guides_management(dominant, patient):
    others = [make_nodule(12), make_nodule(7), make_nodule(6, "part_solid", core_mm=2)]
    advice = advise(*others, dominant, patient=patient)
    assert advice.outcome == WORK_UP
    assert advice.rule.startswith("nodule 4")


def test_fleischner_worrying_part_solid_nodule_gets_work_up():
    nodule = make_nodule(18, "part_solid", core_mm=4, worrying=True)
    assert advise(nodule).text == "PET/CT, biopsy or resection"


def test_fleischner_suspicious_small_ground_glass_gets_ct_at_2_and_4_years():
    assert advise(make_nodule(5, "ground_glass", worrying=True)).outcome == "consider_ct_2y_4y"


def test_fleischner_cyst_with_thickening_wall_gets_work_up():
    cyst = make_nodule(20, form="unilocular_cyst", wall_mm=4, cyst_change="wall_grows")
    assert advise(cyst).text.startswith("Progressive thickening of a cyst's wall")


@pytest.mark.parametrize(
    ("uptake", "expected"),
    [("absent", "Consider CT at 3 months or tissue sampling"), ("intense", "Biopsy or resection")],
)
def test_fleischner_pet_result_entered_requests_no_pet(uptake, expected):
    assert advise(make_nodule(14, uptake=uptake)).text == expected


def test_fleischner_growth_gets_work_up():
    assert advise_follow_up(make_nodule(15), make_nodule(9)).outcome == "grown"
    solidified = advise_follow_up(make_nodule(7, core_mm=7), make_nodule(7, "ground_glass"))
    assert solidified.outcome == "pet_or_biopsy_or_resection"
    enlarged = advise_follow_up(make_nodule(12, "ground_glass"), make_nodule(9, "ground_glass"))
    assert "Consider resection" in enlarged.text


@pytest.mark.parametrize(
    ("nodule", "days", "expected"),
    [
        (make_nodule(9), 365, WORK_UP),
        (make_nodule(9), 730, "stable"),
        (make_nodule(9, spiculated=True), 730, WORK_UP),
        (make_nodule(9, "ground_glass"), 730, "ct_6_12m_then_every_2y_to_5y"),
        (make_nodule(9, "ground_glass"), 1826, "stable"),
        (make_nodule(14, "part_solid", core_mm=7), 1826, "highly_suspicious"),
    ],
)
def test_fleischner_stable_nodule_ends_follow_up_after_full_period(nodule, days, expected):
    assert advise_follow_up(nodule, nodule, days).outcome == expected
