"""Scope, missing inputs, masses and the choice of the scan's recommendation."""

import pytest

from napari_lungai.clinical.nodule import NoduleHistory
from napari_lungai.clinical.patient import Patient
from support.guideline_cases import (
    INCIDENTAL_PATIENT,
    SCREENING_PATIENT,
    SMOKER_PATIENT,
    assess_follow_up,
    assess_nodules,
    make_nodule,
)

MASS = make_nodule(64, lobe="upper", spiculated=True)


def test_assess_missing_inputs_are_requested():
    advice = assess_nodules([make_nodule(9, lobe="upper")], Patient(age=60)).nodules[1]
    assert advice["Brock"].risk is None
    assert advice["Brock"].needs == ("sex", "relatives with lung cancer", "emphysema on CT")
    assert advice["BTS"].needs == advice["Brock"].needs
    assert advice["Fleischner"].outcome is None
    assert advice["Lung-RADS"].text.startswith("If this is screening, 4A")
    undated = assess_follow_up(make_nodule(9), make_nodule(7), days=None)["Lung-RADS"]
    assert (undated.outcome, undated.needs) == (None, ("days since the prior",))


@pytest.mark.parametrize(
    ("name", "patient"),
    [
        ("Lung-RADS", INCIDENTAL_PATIENT),
        ("Fleischner", SCREENING_PATIENT),
        ("Fleischner", INCIDENTAL_PATIENT.replace_fields(immunosuppressed=True)),
        ("Fleischner", INCIDENTAL_PATIENT.replace_fields(cancer="lung")),
        ("BTS", Patient(age=17)),
        ("Mayo", Patient(cancer="within_5_years")),
    ],
)
def test_assess_patient_outside_scope_is_not_applicable(name, patient):
    advice = assess_nodules([make_nodule(9)], patient).nodules[1][name]
    assert advice.outcome == "not_applicable"
    assert advice.rule


def test_assess_large_benign_nodule_does_not_hide_growing_one():
    nodules = [make_nodule(20, benign="calcium"), make_nodule(7)]
    histories = [NoduleHistory(nodules[0], 180), NoduleHistory(make_nodule(5), 180)]
    assert assess_nodules(nodules, INCIDENTAL_PATIENT, histories).scan["BTS"].outcome == "work_up"


def test_assess_missing_input_withholds_surveillance_step():
    nodules = [make_nodule(7), make_nodule(3, "ground_glass")]
    advice = assess_nodules(nodules, INCIDENTAL_PATIENT).scan["Fleischner"]
    assert (advice.outcome, advice.needs) == (None, ("clinical risk",))
    undated = [NoduleHistory(make_nodule(9)), NoduleHistory(make_nodule(3))]
    assert (
        assess_nodules([make_nodule(20), make_nodule(3)], INCIDENTAL_PATIENT, undated)
        .scan["BTS"]
        .outcome
        is None
    )


@pytest.mark.parametrize("name", ["Fleischner", "BTS"])
@pytest.mark.parametrize("patient", [SMOKER_PATIENT, Patient()])
def test_assess_mass_gets_work_up_whatever_is_missing(name, patient):
    advice = assess_nodules([make_nodule(7), MASS], patient).scan[name]
    assert advice.text == "Lung mass. PET/CT and tissue sampling are recommended"
    assert advice.rule.startswith("mass 2")


def test_assess_mass_limit_is_over_30_mm():
    steps = [
        assess_nodules([make_nodule(size_mm)], SMOKER_PATIENT).scan["Fleischner"].outcome
        for size_mm in (30, 30.1)
    ]
    assert steps == ["consider_ct_3m_or_pet_or_tissue", "mass_work_up"]


def test_assess_mass_text_reflects_growth_and_pet():
    advice = assess_follow_up(
        MASS.replace_fields(uptake="intense"), make_nodule(50), patient=SMOKER_PATIENT
    )
    assert (
        advice["BTS"].text
        == "Enlarging lung mass with intense PET uptake. Tissue sampling is recommended"
    )


def test_assess_mass_stable_for_year_is_not_discharged_unless_benign():
    assert assess_follow_up(MASS, MASS, patient=SMOKER_PATIENT)["BTS"].outcome == "mass_work_up"
    assert (
        assess_nodules([MASS.replace_fields(benign="fat")], SMOKER_PATIENT).scan["BTS"].outcome
        == "discharge"
    )
