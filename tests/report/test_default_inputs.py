"""Inputs from the settings, the prior's review and the patient table."""

from dataclasses import replace
from itertools import pairwise

import pytest

from napari_lungai import Refusal, Review
from napari_lungai.core.scan import ScanHeader
from napari_lungai.io.screening.patient_table import read_patient_table
from napari_lungai.io.user_settings import read_user_settings, update_user_settings
from napari_lungai.report.radiology.default_inputs import apply_default_inputs
from napari_lungai.review.features.follow_up import OlderPriorSet
from napari_lungai.review.priors.prior_exam import PriorExam
from support.synthetic_data import make_noise_scan

EXPECTED_FIELDS = {"setting": "incidental", "smoking": "former", "years_quit": 2.5, "risk": "high"}


@pytest.fixture
def review():
    return Review(replace(make_noise_scan(), header=ScanHeader("007", age=64, sex="male")))


def write_patient_table(tmp_path, text):
    path = tmp_path / "patients.csv"
    path.write_text(text, "utf-8")
    update_user_settings(patient_table=path)
    return path


def test_update_user_settings_keeps_other_settings_and_refuses_invalid_value():
    update_user_settings(reader=' Łucja "L" ', identify_patient=True)
    update_user_settings(indication="screening")
    with pytest.raises(Refusal, match="guideline"):
        update_user_settings(guideline="nccn")
    settings = read_user_settings()
    assert (settings.reader, settings.identify_patient) == ('Łucja "L"', True)


def test_defaults_from_settings_are_no_decision_and_stay_as_signed(review, tmp_path):
    update_user_settings(indication="screening")
    apply_default_inputs(review)
    apply_default_inputs(review)
    assert (len(review.events), review.state.has_decisions) == (1, False)
    review.sign(nothing_found=True)
    update_user_settings(indication="incidental", guideline="bts")
    write_patient_table(tmp_path, "id,smoking\n7,never\n")
    review.describe_exam(coronary_calcium="mild")
    apply_default_inputs(review)
    assert (review.case.category_text, review.case.patient.smoking) == ("Lung-RADS 1", "never")
    review.undo()
    assert review.state.signed_at
    assert Review(review.scan).case.patient.smoking is None


def test_defaults_take_table_then_prior_review_then_settings(review, tmp_path):
    prior_review = Review(make_noise_scan(1))
    prior_review.describe_patient(
        setting="incidental", age=30, smoking="current", years_smoked=40, risk="low"
    )
    review.compare_with(PriorExam(prior_review.scan.fingerprint, 730, ()))
    update_user_settings(indication="screening")
    write_patient_table(tmp_path, "patient_id,risk,copd\n7,high,yes\n")
    review.describe_patient(copd=False)
    assert apply_default_inputs(review) == []
    assert review.case.patient.dump_known_fields() == {
        "setting": "incidental",
        "age": 64,
        "sex": "male",
        "smoking": "current",
        "years_smoked": 42,
        "risk": "high",
        "copd": False,
    }
    review.compare_with(None)
    apply_default_inputs(review)
    assert (review.case.patient.setting, review.case.patient.smoking) == ("screening", None)


@pytest.mark.parametrize(
    "text",
    [
        "patient_id,indication,smoking,years_quit,risk\n007,incidental,former,2.5,high\n",
        "Clinic list\n\nMRN;Clinical risk;Indication;Smoking status;Years since quitting;Room\n"
        "8;low;;;;1\n;;;;;\n7;HIGH;Incidental;Ex-smoker;2,5;2\n",
    ],
)
def test_read_patient_table_gives_same_record_for_other_spellings(tmp_path, text):
    table = read_patient_table(write_patient_table(tmp_path, text))
    assert table.find_record("007") == (EXPECTED_FIELDS, [])


@pytest.mark.parametrize(
    ("text", "expected_problem"),
    [
        ("id,smoking\n7,never\n007,current\n", "line 2, 3: the patient's rows disagree on smoking"),
        ("id,smoking\n7,sometimes\n", "line 2: smoking is 'sometimes'"),
        ("id,smoking\n8,never\n", "no row with this patient's ID"),
        ("id,sex,smoking\n7,F,never\n", "another sex"),
        ("name,smoking\n7,never\n", "needs the column patient_id"),
    ],
)
def test_defaults_with_unusable_row_name_problem_and_keep_settings(
    review, tmp_path, text, expected_problem
):
    update_user_settings(indication="screening")
    write_patient_table(tmp_path, text)
    (problem,) = apply_default_inputs(review)
    assert expected_problem in problem
    assert (review.case.patient.setting, review.case.patient.smoking) == ("screening", None)


def test_removing_prior_after_signing_drops_its_history(review):
    prior_review = Review(make_noise_scan(1))
    prior_review.describe_patient(setting="screening", cancer="lung")
    review.compare_with(PriorExam(prior_review.scan.fingerprint, 365, ()))
    apply_default_inputs(review)
    review.sign(nothing_found=True)
    review.compare_with(None)
    apply_default_inputs(review)
    assert (review.case.patient.setting, review.case.patient.cancer) == ("screening", None)
    review.undo()
    assert review.state.signed_at
    assert review.case.patient.cancer == "lung"


@pytest.mark.parametrize(
    ("interval_days", "expected_cancer"), [(365, "within_5_years"), (2200, "over_5_years_ago")]
)
def test_cancer_history_of_prior_advances_by_interval(review, interval_days, expected_cancer):
    prior_review = Review(make_noise_scan(1))
    prior_review.describe_patient(cancer="within_5_years")
    review.compare_with(PriorExam(prior_review.scan.fingerprint, interval_days, ()))
    apply_default_inputs(review)
    assert review.case.patient.cancer == expected_cancer


def test_cancer_history_through_successive_priors_ages_from_its_first_reading():
    reviews = [Review(make_noise_scan(seed)) for seed in range(1, 5)]
    reviews[0].describe_patient(cancer="within_5_years")
    for prior_review, review in pairwise(reviews):
        review.compare_with(PriorExam(prior_review.scan.fingerprint, 730, ()))
        apply_default_inputs(review)
        review.sign(nothing_found=True)
    cancers = [review.case.patient.cancer for review in reviews]
    assert cancers == ["within_5_years"] * 3 + ["over_5_years_ago"]


def test_unread_reference_prior_leaves_history_of_older_prior(review):
    older_review = Review(make_noise_scan(1))
    older_review.describe_patient(smoking="former", years_quit=3)
    review.compare_with(PriorExam(make_noise_scan(2).fingerprint, 365, ()))
    older_prior = PriorExam(older_review.scan.fingerprint, 730, ())
    review.apply_edit(lambda: OlderPriorSet(prior=older_prior))
    apply_default_inputs(review)
    assert review.case.patient.years_quit == 5
