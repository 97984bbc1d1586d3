"""BTS 2015: its recommendations and its three algorithms."""

import pytest

from napari_lungai.clinical.guidelines import bts
from napari_lungai.clinical.nodule import Exam, NoduleHistory
from napari_lungai.clinical.recommendation import Recommendation
from support.guideline_cases import (
    INCIDENTAL_PATIENT,
    SMOKER_PATIENT,
    assess_follow_up,
    assess_nodules,
    make_nodule,
)

GROUND_GLASS = make_nodule(8, "ground_glass")


def get_step(nodule, earlier=None, days=None, brock=None, herder=None, **exam):
    risks = (Recommendation("", None, "", risk=risk) for risk in (brock, herder))
    history = NoduleHistory(earlier, days) if earlier else None
    return bts.assess_nodule(nodule, history, Exam(**exam), *risks).outcome


@pytest.mark.parametrize(
    ("size_by", "sizes", "expected"),
    [
        ("diameter", (4.9, 5), ["discharge", "ct_12m"]),
        ("diameter", (5.9, 6), ["ct_12m", "ct_3m_and_12m"]),
        ("diameter", (7.9, 8), ["ct_3m_and_12m", "brock"]),
        ("volume", (79, 80), ["discharge", "ct_3m_and_12m"]),
        ("volume", (299, 300), ["ct_3m_and_12m", "brock"]),
    ],
)
def test_bts_solid_size_at_limit_changes_step(size_by, sizes, expected):
    field = "volume_mm3" if size_by == "volume" else "long_axis_mm"
    assert [
        get_step(make_nodule(4, **{field: size}), size_by=size_by) for size in sizes
    ] == expected


@pytest.mark.parametrize(
    ("nodule", "expected"),
    [
        (make_nodule(9.9, "juxtapleural"), "discharge"),
        (make_nodule(10, "juxtapleural"), "brock"),
        (make_nodule(9, "juxtapleural", spiculated=True), "brock"),
        (make_nodule(4.9, "ground_glass"), "discharge"),
        (make_nodule(5, "ground_glass"), "ct_3m"),
    ],
)
def test_bts_baseline_morphology_gives_step(nodule, expected):
    assert get_step(nodule) == expected


@pytest.mark.parametrize(
    ("brock", "herder", "expected"),
    [
        (0.099, None, "ct_3m_and_12m"),
        (0.1, None, "pet_ct_then_herder"),
        (0.2, 0.099, "ct_surveillance"),
        (0.2, 0.1, "consider_biopsy"),
        (0.2, 0.7, "consider_biopsy"),
        (0.2, 0.701, "resection_or_nonsurgical_treatment"),
    ],
)
def test_bts_risk_at_limit_changes_step(brock, herder, expected):
    assert get_step(make_nodule(10), brock=brock, herder=herder) == expected


@pytest.mark.parametrize(
    ("volume_mm3", "days", "expected"),
    [
        (124.9, 365, "stable_discharge"),
        (125, 365, "consider_discharge_or_surveillance"),
        (125, 270, "ct_12m"),
        (200, 399, "work_up"),
        (200, 400, "yearly_ct_or_biopsy"),
        (200, 600, "yearly_ct_or_biopsy"),
        (200, 601, "consider_discharge_or_surveillance"),
        (75, 90, "ct_surveillance"),
    ],
)
def test_bts_volume_change_gives_step(volume_mm3, days, expected):
    assert (
        get_step(make_nodule(volume_mm3=volume_mm3), make_nodule(volume_mm3=100), days) == expected
    )


@pytest.mark.parametrize("size_by", ["volume", "diameter"])
def test_bts_small_nodule_with_clear_growth_gets_work_up(size_by):
    assert get_step(make_nodule(5.2), make_nodule(3), 90, size_by=size_by) == "work_up"
    assert get_step(make_nodule(4.8), make_nodule(3), 90, size_by=size_by) == "work_up"


@pytest.mark.parametrize(("diameter_mm", "expected"), [(3.1, "discharge"), (4, "ct_surveillance")])
def test_bts_small_nodule_is_exempt_only_while_stable(diameter_mm, expected):
    assert get_step(make_nodule(diameter_mm), make_nodule(3), 90) == expected


@pytest.mark.parametrize(
    ("diameter_mm", "days", "expected"),
    [
        (5.4, 90, "ct_12m"),
        (5.4, 365, "ct_2y"),
        (5.4, 730, "stable_discharge"),
        (6.6, 90, "work_up"),
        (6.6, 1095, "ct_surveillance"),
    ],
)
def test_bts_by_diameter_claims_growth_only_beyond_error(diameter_mm, days, expected):
    assert get_step(make_nodule(diameter_mm), make_nodule(5), days, size_by="diameter") == expected


def test_bts_diameter_grown_with_stable_volume_is_not_discharged():
    current = make_nodule(12, volume_mm3=600)
    assert get_step(current, make_nodule(10), 365) == "ct_surveillance"


@pytest.mark.parametrize(
    ("current", "days", "brock", "expected"),
    [
        (GROUND_GLASS, 91, 0.05, "ct_1y_2y_4y"),
        (GROUND_GLASS, 91, 0.2, "discuss_ct_biopsy_or_treatment"),
        (GROUND_GLASS.replace_fields(worrying=True), 91, 0.05, "discuss_ct_biopsy_or_treatment"),
        (GROUND_GLASS, 1461, 0.05, "stable_discharge"),
        (make_nodule(9.9, "ground_glass"), 1461, 0.05, "ct_1y_2y_4y"),
        (make_nodule(10, "ground_glass"), 365, None, "consider_treatment_or_ct_within_6m"),
        (make_nodule(8, "part_solid", core_mm=3), 365, None, "favour_treatment"),
    ],
)
def test_bts_subsolid_follow_up_gives_step(current, days, brock, expected):
    assert get_step(current, GROUND_GLASS, days, brock) == expected


def test_bts_small_subsolid_nodule_grown_2_mm_is_not_discharged():
    step = get_step(make_nodule(4.8, "ground_glass"), make_nodule(2.5, "ground_glass"), 365)
    assert step == "consider_treatment_or_ct_within_6m"


@pytest.mark.parametrize(
    "patient",
    [
        SMOKER_PATIENT.replace_fields(cancer="within_5_years"),
        SMOKER_PATIENT.replace_fields(smoking=None),
    ],
)
@pytest.mark.parametrize(
    ("uptake", "expected"),
    [
        ("absent", "ct_surveillance_or_biopsy"),
        ("faint", "consider_biopsy"),
        ("intense", "biopsy_or_treatment"),
    ],
)
def test_bts_without_herder_risk_uses_pet_uptake(patient, uptake, expected):
    nodule = make_nodule(20, lobe="upper", spiculated=True, uptake=uptake)
    assert assess_nodules([nodule], patient).scan["BTS"].outcome == expected


def test_bts_pet_avid_nodule_stable_for_year_is_not_discharged():
    nodule = make_nodule(20, uptake="intense")
    advice = assess_follow_up(
        nodule, nodule, patient=INCIDENTAL_PATIENT.replace_fields(cancer="lung")
    )["BTS"]
    assert advice.outcome == "biopsy_or_treatment"
