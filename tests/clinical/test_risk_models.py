"""The Brock, Mayo and Herder models against published and independently computed values."""

import pytest

from napari_lungai import Refusal
from napari_lungai.clinical.patient import Patient
from napari_lungai.clinical.risk_models import (
    compute_brock_risk,
    compute_herder_risk,
    compute_mayo_risk,
)
from support.guideline_cases import SMOKER_PATIENT, assess_nodules, make_nodule

FLAGS = ("female", "family", "emphysema", "upper_lobe", "spiculated")
# Evaluated separately from the coefficients of McWilliams et al., Table 2, for 1a, 1b, 2a and 2b.
BROCK_CASES = [
    (62, 4, "solid", 4, (), (0.00136819, 0.00133912, 0.00110467, 0.00112460)),
    (50, 3, "solid", 1, (), (0.00032653, 0.00034458, 0.00023916, 0.00027357)),
    (
        62,
        8,
        "solid",
        1,
        ("female", "upper_lobe", "spiculated"),
        (0.06575121, 0.13424277, 0.06503280, 0.11754410),
    ),
    (
        68,
        12,
        "ground_glass",
        2,
        ("female", "family", "upper_lobe"),
        (0.18980452, 0.16037500, 0.19950535, 0.19378361),
    ),
    (
        68,
        12,
        "part_solid",
        2,
        ("female", "family", "upper_lobe"),
        (0.18980452, 0.16037500, 0.32095450, 0.28475214),
    ),
    (75, 30, "solid", 1, FLAGS[1:], (0.48370753, 0.62061056, 0.71115054, 0.77890609)),
    (60, 10, "solid", 15, ("emphysema",), (0.03967705, 0.03270646, 0.01608346, 0.01302165)),
]


@pytest.mark.parametrize(
    ("age", "diameter_mm", "nodule_type", "count", "present", "expected"), BROCK_CASES
)
def test_brock_each_model_matches_reference(
    age, diameter_mm, nodule_type, count, present, expected
):
    flags = {name: name in present for name in FLAGS}
    risks = [
        compute_brock_risk(
            model,
            long_axis_mm=diameter_mm,
            nodule_type=nodule_type,
            age=age,
            nodule_count=count,
            **flags,
        )
        for model in ("1a", "1b", "2a", "2b")
    ]
    assert risks == pytest.approx(expected, abs=1e-8)

    patient = Patient(
        age=age,
        sex="female" if flags["female"] else "male",
        relatives_with_lung_cancer=int(flags["family"]),
        emphysema=flags["emphysema"],
    )
    lobe = "upper" if flags["upper_lobe"] else "lower"
    for spiculated, expected_risk in zip((None, flags["spiculated"]), expected[2:], strict=True):
        nodule = make_nodule(diameter_mm, nodule_type, lobe=lobe, spiculated=spiculated)
        advice = assess_nodules([nodule] * count, patient).nodules[1]["Brock"]
        assert advice.risk == pytest.approx(expected_risk, abs=1e-8)


@pytest.mark.parametrize(
    ("age", "smoking", "cancer", "lobe", "spiculated", "expected"),
    [  # Swensen et al., Table 3, at 10, 20 and 30 mm
        (35, "never", "none", "lower", False, (0.02, 0.05, 0.16)),
        (55, "never", "none", "lower", False, (0.03, 0.11, 0.3)),
        (75, "never", "none", "lower", False, (0.07, 0.21, 0.48)),
        (55, "former", "none", "lower", False, (0.07, 0.21, 0.48)),
        (55, "never", "over_5_years_ago", "lower", False, (0.11, 0.31, 0.62)),
        (55, "never", "none", "upper", False, (0.07, 0.21, 0.48)),
        (55, "never", "none", "lower", True, (0.09, 0.25, 0.55)),
        (35, "former", "none", "upper", True, (0.17, 0.43, 0.73)),
        (75, "former", "over_5_years_ago", "upper", True, (0.79, 0.93, 0.98)),
    ],
)
def test_mayo_published_table_matches(age, smoking, cancer, lobe, spiculated, expected):
    patient = Patient(age=age, smoking=smoking, cancer=cancer)
    nodules = [make_nodule(size_mm, lobe=lobe, spiculated=spiculated) for size_mm in (10, 20, 30)]
    risks = [assess_nodules([nodule], patient).nodules[1]["Mayo"].risk for nodule in nodules]
    assert risks == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize(
    ("mayo_risk", "expected"),
    [
        (0, (0.00867154, 0.08188551, 0.46953777, 0.50799932)),
        (0.5, (0.05247582, 0.36089078, 0.84857911, 0.86732371)),
        (1, (0.25960934, 0.78142671, 0.97258854, 0.97640863)),
    ],
)
def test_herder_each_uptake_matches_reference(mayo_risk, expected):
    risks = [
        compute_herder_risk(mayo_risk, uptake)
        for uptake in ("absent", "faint", "moderate", "intense")
    ]
    assert risks == pytest.approx(expected, abs=1e-8)


def test_risk_models_input_outside_domain_raises_refusal():
    with pytest.raises(Refusal, match="fraction"):
        compute_herder_risk(18.7, "intense")
    with pytest.raises(Refusal, match="above"):
        compute_brock_risk("2b", long_axis_mm=0, nodule_type="solid", age=65, nodule_count=1)


def test_herder_with_uptake_uses_mayo_and_decides_bts():
    patient = Patient(age=72, smoking="current", cancer="over_5_years_ago")
    nodule = make_nodule(18, lobe="upper", spiculated=True, uptake="intense")
    assessment = assess_nodules([nodule], patient)
    mayo_risk = compute_mayo_risk(
        age=72, diameter_mm=18, ever_smoker=1, cancer=1, spiculated=1, upper_lobe=1
    )
    assert assessment.nodules[1]["Herder"].risk == compute_herder_risk(mayo_risk, "intense")
    assert assessment.scan["BTS"].outcome == "resection_or_nonsurgical_treatment"


@pytest.mark.parametrize("name", ["Brock", "Mayo", "Herder"])
def test_risk_model_mass_is_not_applicable(name):
    mass = make_nodule(
        28, long_axis_mm=34, short_axis_mm=22, lobe="upper", spiculated=False, uptake="faint"
    )
    advice = assess_nodules([mass], SMOKER_PATIENT).nodules[1][name]
    assert (advice.outcome, advice.risk) == ("not_applicable", None)


def test_brock_under_age_50_notes_that_it_is_unproven():
    advice = assess_nodules(
        [make_nodule(12, lobe="lower")], SMOKER_PATIENT.replace_fields(age=40)
    ).nodules[1]
    assert "under age 50" in advice["Brock"].rationale
