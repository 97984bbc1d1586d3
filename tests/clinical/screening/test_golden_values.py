"""Compare the screening models with published and independently computed values."""

import csv

import numpy as np
import pytest

from napari_lungai.clinical.screening.lcrat import compute_lcrat_and_lcdrat_risks
from napari_lungai.clinical.screening.plcom2012 import (
    NO_RACE_COEFFICIENTS,
    ORIGINAL_COEFFICIENTS,
    compute_plcom2012_risk,
)
from napari_lungai.clinical.screening.population import RACES, Population, reconcile_population
from napari_lungai.clinical.screening.strategies import (
    STRATEGIES,
    apply_strategy,
    evaluate_strategies,
)


@pytest.fixture
def read_golden(shared_directory):
    def read_rows(name):
        with (shared_directory / f"clinical/golden/{name}.csv").open() as file:
            rows = list(csv.DictReader(file))
        assert len(rows) > 10
        return rows

    return read_rows


def parse_number(cell):
    return float(cell or "nan")


def build_person(row):
    inputs = {"relatives_with_lung_cancer": row.get("family_lung_cancer")} | row
    inputs["race"] = RACES.index(row["race"]) if row.get("race") else None
    field_values = {
        name: inputs[name] for name in vars(Population.from_fields(1)) if name in inputs
    }
    return reconcile_population(Population.from_fields(1, **field_values))[0]


def test_evaluate_strategies_rules_match_reference(read_golden):
    for row in read_golden("eligibility_rules"):
        for variant in (row, {**row, "pack_years": None}):
            for decision in evaluate_strategies(build_person(variant))[:4]:
                expected = parse_number(row[decision.strategy.name])
                np.testing.assert_equal(decision.eligible[0], expected, str(row))


def test_apply_strategy_risk_at_threshold_is_eligible(read_golden):
    strategies = {strategy.name: strategy for strategy in STRATEGIES}
    for row in read_golden("eligibility_thresholds"):
        decision = apply_strategy(
            strategies[row["strategy"]], build_person(row), np.array([parse_number(row["risk"])])
        )
        assert decision.eligible[0] == int(row["eligible"]), row


@pytest.mark.parametrize(
    ("name", "model"),
    [("plcom2012", ORIGINAL_COEFFICIENTS), ("plcom2012_norace", NO_RACE_COEFFICIENTS)],
)
def test_plcom2012_risk_matches_reference(read_golden, name, model):
    for row in read_golden(name):
        tolerance = float(row["abs_tol"] or 0)
        expected = pytest.approx(parse_number(row["expected"]), abs=tolerance, nan_ok=True)
        assert compute_plcom2012_risk(build_person(row), model)[0] == expected, row


def test_lcrat_and_lcdrat_risks_match_reference(read_golden):
    for row in read_golden("lcrat"):
        risks = np.ravel(
            compute_lcrat_and_lcdrat_risks(build_person(row), float(row["horizon_years"]))
        )
        expected = [float(row["expected_lcrat"]), float(row["expected_lcdrat"])]
        assert risks == pytest.approx(expected, abs=float(row["abs_tol"])), row
