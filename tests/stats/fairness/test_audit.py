from dataclasses import astuple, fields

import numpy as np
import pytest
from scipy.stats import binomtest, bootstrap
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import confint_proportions_2indep, proportions_ztest

from napari_lungai.clinical.screening.population import RACES, Population, reconcile_population
from napari_lungai.clinical.screening.synthetic import generate_synthetic_cohort
from napari_lungai.stats.fairness.audit import AuditSettings, CohortOutcomes, run_fairness_audit
from napari_lungai.stats.fairness.estimates import (
    Proportion,
    estimate_proportion,
    estimate_proportion_difference,
)
from napari_lungai.stats.fairness.group_metrics import compute_group_metrics
from napari_lungai.stats.fairness.groups import build_grouping, build_overall_grouping
from napari_lungai.stats.fairness.mitigation import build_mitigations, select_fitting_half
from napari_lungai.stats.fairness.paired_comparison import compare_eligibility
from napari_lungai.stats.fairness.risk_validation import validate_risk_model


def audit_synthetic_cohort(disparity, **settings):
    columns = generate_synthetic_cohort(100_000, disparity, seed=1)
    labels = {name: columns[name].tolist() for name in ("race", "sex")}
    facts = {name: columns[name] for name in vars(Population.from_fields(0)) if name in columns}
    facts |= {"race": list(map(RACES.index, labels["race"])), "female": columns["sex"] == "female"}
    people, contradictions = reconcile_population(Population.from_fields(100_000, **facts))
    assert not contradictions
    outcomes = CohortOutcomes(
        *(columns[field.name].astype(float) for field in fields(CohortOutcomes))
    )
    return run_fairness_audit(
        people, outcomes, labels, AuditSettings([["race"], ["race", "sex"]], **settings)
    )


@pytest.fixture(scope="module")
def disparity_audit():
    return audit_synthetic_cohort(0.4)


def find_row(result, table, strategy, group, **columns):
    criteria = {"strategy": strategy, "group": group, **columns}
    return next(row for row in result.tables[table] if criteria.items() <= row.items())


def contains_value(estimate, value):
    return estimate.low <= value <= estimate.high


@pytest.mark.parametrize("counts", [(0, 12), (7, 30), (30, 30), (467, 1018)])
def test_proportion_intervals_any_counts_match_scipy_and_statsmodels(counts):
    exact = binomtest(*counts).proportion_ci()
    assert astuple(estimate_proportion(*counts))[1:] == pytest.approx(tuple(exact))
    gap, p = estimate_proportion_difference(Proportion(*counts), Proportion(40, 61))
    newcombe = confint_proportions_2indep(*counts, 40, 61, method="newcomb")
    assert (gap.low, gap.high) == pytest.approx(newcombe)
    assert p == pytest.approx(proportions_ztest([counts[0], 40], [counts[1], 61])[1], abs=1e-12)


def test_compute_group_metrics_undecided_people_are_left_out():
    eligible = np.array([1, 1, 1, 0, 1, 1, 1, 0, 0, 0, 0, 0, np.nan])
    cases = np.array([1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1], bool)
    (row,) = compute_group_metrics(eligible, cases, build_overall_grouping(13))
    assert (row["people"], row["undecided"], row["too_small"]) == (12, 1, True)
    names = "share_eligible", "sensitivity", "specificity", "number_needed_to_screen"
    assert [row[name].value for name in names] == [0.5, 0.75, 0.625, 2]


def test_auc_and_paired_intervals_match_bootstrap_of_individuals():
    random = np.random.default_rng(0)
    cases = np.arange(900) < 300
    risks = (random.random(900) + 0.3 * cases).round(1) / 2

    def approx_bootstrap_interval(statistic, *columns):
        row = bootstrap(
            columns,
            statistic,
            paired=True,
            n_resamples=500,
            method="percentile",
            random_state=random,
        )
        return pytest.approx(tuple(row.confidence_interval), abs=0.012)

    area = validate_risk_model(risks, cases, cases.astype(float), build_overall_grouping(900))[0][
        "auc"
    ]
    assert area.value == pytest.approx(roc_auc_score(cases, risks))
    assert (area.low, area.high) == approx_bootstrap_interval(roc_auc_score, cases, risks)
    before = (risks > 0.4) * 1.0
    after = (risks > 0.3) * 1.0
    change = compare_eligibility(before, after, cases, build_overall_grouping(900), 0)[0][
        "sensitivity_change"
    ]
    assert (change.low, change.high) == approx_bootstrap_interval(
        lambda c, d: d[c == 1].mean(), cases, after - before
    )


def test_audit_simulated_disparity_shows_in_pack_years_only(disparity_audit):
    assert find_row(disparity_audit, "gaps", "uspstf_2021", "black")["sensitivity_gap"].high < -0.1
    assert contains_value(
        find_row(disparity_audit, "gaps", "uspstf_smoke_duration", "black")["sensitivity_gap"], 0
    )
    women = find_row(disparity_audit, "gaps", "uspstf_2021", "black, female")
    assert women["reference"] == "white, female"
    assert women["sensitivity_gap"].high < 0
    assert find_row(disparity_audit, "gaps", "uspstf_2021", "other")["too_small"]


def test_audit_without_disparity_finds_no_gap():
    fair = audit_synthetic_cohort(0)
    for strategy in ("uspstf_2021", "plcom2012_norace"):
        assert contains_value(find_row(fair, "gaps", strategy, "black")["sensitivity_gap"], 0)


def test_audit_generating_model_is_calibrated_except_in_biased_group(disparity_audit):
    white, black = (
        find_row(disparity_audit, "risk_models", "plcom2012_norace", g) for g in ("white", "black")
    )
    assert contains_value(white["observed_to_expected"], 1)
    assert black["observed_to_expected"].low > 1.3
    five_years = find_row(disparity_audit, "risk_models", "lcrat", "all")
    assert five_years["observed"] / five_years["cases"] == pytest.approx(5 / 6, abs=0.03)


def test_audit_matched_counts_risk_model_finds_more_cancers(disparity_audit):
    for row in disparity_audit.tables["matched"]:
        assert row["by"] != "all" or row["eligible_before"] == row["eligible_after"]
    assert (
        find_row(disparity_audit, "matched", "plcom2012_norace", "all")["sensitivity_change"].low
        > 0
    )


@pytest.mark.parametrize("strategy", ["uspstf_2021", "plcom2012_norace"])
def test_mitigation_uniform_raises_all_and_group_specific_closes_gap(disparity_audit, strategy):
    def find_mitigation(remedy, group):
        return find_row(disparity_audit, "remedies", strategy, group, remedy=remedy, fitted=True)

    target = find_mitigation("uniform", "white")["sensitivity_before"].value
    for remedy in ("uniform", "group_specific"):
        assert find_mitigation(remedy, "black")["sensitivity_after"].value == pytest.approx(
            target, abs=0.06
        )
        assert find_mitigation(remedy, "all")["specificity_change"].high < 0
    assert find_mitigation("uniform", "white")["share_eligible_change"].low > 0
    assert find_mitigation("group_specific", "white")["share_eligible_change"].value == 0
    gap = find_mitigation("group_specific", "black")
    assert abs(gap["sensitivity_gap_after"].value) < -gap["sensitivity_gap_before"].value / 2
    costs = [
        find_mitigation(r, "all")["specificity_change"].value for r in ("uniform", "group_specific")
    ]
    assert costs[0] < costs[1]


def test_mitigation_blend_narrows_gap_and_higher_threshold_does_not(disparity_audit):
    blend = find_row(
        disparity_audit, "remedies", "uspstf_2021", "black", remedy="blend", fitted=True
    )
    assert blend["sensitivity_gap_change"].low > 0
    assert blend["specificity_change"].high < 0
    ontario = find_row(disparity_audit, "remedies", "plcom2012_norace", "black", fitted=False)
    assert ontario["sensitivity_change"].high < 0 < ontario["specificity_change"].low
    assert ontario["sensitivity_gap_after"].high < 0


def test_mitigation_specificity_target_closes_specificity_gap():
    row = find_row(
        audit_synthetic_cohort(0.4, target_metric="specificity"),
        "remedies",
        "uspstf_2021",
        "black",
        remedy="group_specific",
    )
    assert row["specificity_gap_before"].value > 0.15
    assert abs(row["specificity_gap_after"].value) < 0.02


def test_mitigation_fit_is_independent_of_evaluation_half(disparity_audit):
    cases = disparity_audit.has_cancer
    grouping = disparity_audit.main_grouping
    fitting_mask = select_fitting_half(cases, grouping, 0)
    evaluated = find_row(disparity_audit, "remedies", "uspstf_2021", "all")
    assert (evaluated["people"], evaluated["cases"]) == (
        (~fitting_mask).sum(),
        (cases & ~fitting_mask).sum(),
    )
    fits = (
        [
            r.description
            for r in build_mitigations(
                disparity_audit.decisions, outcome, grouping, fitting_mask, "sensitivity"
            )
        ]
        for outcome in (cases, np.where(fitting_mask, cases, ~cases))
    )
    assert next(fits) == next(fits)


def test_build_grouping_reference_is_named_or_has_most_cancers():
    labels = ["north", "south", "south", "", "", ""]
    cases = np.ones(6, bool)
    assert build_grouping("site", labels, cases, None).reference_indices == {0: 1}
    assert build_grouping("site", labels, cases, "north").reference_indices == {1: 0}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [((56, 70), (48, 80), (0.0524, 0.3339)), ((0, 10), (0, 20), (-0.1611, 0.2775))],
)
def test_estimate_proportion_difference_examples_match_newcombe_1998(first, second, expected):
    difference, p_value = estimate_proportion_difference(Proportion(*first), Proportion(*second))
    assert (difference.low, difference.high) == pytest.approx(expected, abs=5e-5)
    assert (p_value == 1) == (difference.value == 0)
