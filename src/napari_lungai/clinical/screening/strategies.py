"""The ten screening eligibility strategies of Manful et al.

Source: "Addressing algorithmic bias in lung cancer screening eligibility" (JNCI). Each strategy
compares one measure with a threshold, and the rule-based ones add further conditions.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_lungai.clinical.patient import Race
from napari_lungai.clinical.screening.lcrat import compute_lcrat_and_lcdrat_risks
from napari_lungai.clinical.screening.plcom2012 import (
    NO_RACE_COEFFICIENTS,
    PlcoCoefficients,
    compute_plcom2012_risk,
)
from napari_lungai.clinical.screening.population import Population
from napari_lungai.core.geometry import FloatArray

# USPSTF 2021 (JAMA 2021;325:962).
MIN_SCREENING_AGE = 50
MAX_SCREENING_AGE = 80
MAX_YEARS_QUIT = 15  # inclusive, as in NCI's lcrisks; USPSTF's wording is ambiguous


@dataclass(frozen=True)
class ScreeningMeasure:
    """A smoking exposure or a predicted risk that a strategy compares with its threshold."""

    name: str
    display_name: str
    required_fields: tuple[str, ...]
    horizon_years: int = 0
    """The prediction horizon of a risk, or 0 for an exposure."""

    def format_value(self, value: float) -> str:
        return f"{100 * value:.3g} %" if self.horizon_years else f"{value:.3g} {self.display_name}"


_SMOKING_FIELDS = ("cigarettes_per_day", "years_smoked")
_SHARED_RISK_FIELDS = (
    "age",
    *_SMOKING_FIELDS,
    "years_quit",
    "education",
    "bmi",
    "relatives_with_lung_cancer",
)
_PLCO_FIELDS = (*_SHARED_RISK_FIELDS, "current_smoker", "copd", "personal_cancer")
_LCRAT_FIELDS = (*_SHARED_RISK_FIELDS, "copd_or_emphysema", "female", "race")
PACK_YEARS = ScreeningMeasure("pack_years", "pack-years", _SMOKING_FIELDS)
YEARS_SMOKED = ScreeningMeasure("years_smoked", "years smoked", ("years_smoked",))
PLCO = ScreeningMeasure("plcom2012_risk", "risk of lung cancer", (*_PLCO_FIELDS, "race"), 6)
PLCO_NO_RACE = ScreeningMeasure("plcom2012_norace_risk", "risk of lung cancer", _PLCO_FIELDS, 6)
PLCO_UPDATE = ScreeningMeasure(
    "plcom2012_update_risk", "risk of lung cancer", (*_PLCO_FIELDS, "race"), 6
)
LCRAT = ScreeningMeasure("lcrat_risk", "risk of lung cancer", _LCRAT_FIELDS, 5)
LCDRAT = ScreeningMeasure("lcdrat_risk", "risk of death from lung cancer", _LCRAT_FIELDS, 5)


@dataclass(frozen=True)
class ScreeningStrategy:
    """An eligibility criterion. `name` is its CSV column and `title` its display name."""

    name: str
    title: str
    measure: ScreeningMeasure
    threshold: float | Mapping[Race, float]
    """If it is a mapping, the strategy is undefined for a race that it omits."""
    recent_smokers_only: bool = False

    @property
    def is_rule_based(self) -> bool:
        """Whether the measure is an exposure. The paper gives age limits only for these."""
        return not self.measure.horizon_years

    @property
    def is_race_specific(self) -> bool:
        return isinstance(self.threshold, Mapping)

    @property
    def required_fields(self) -> list[str]:
        """The `Population` fields that the strategy needs."""
        names = ["age", *self.measure.required_fields]
        if self.recent_smokers_only:
            names.append("years_quit")
        if self.is_race_specific:
            names.append("race")
        return list(dict.fromkeys(names))

    def get_thresholds(self, population: Population) -> FloatArray:
        if isinstance(self.threshold, Mapping):
            return population.map_race_to_values(self.threshold)
        return np.full(len(population), float(self.threshold))


USPSTF_2021 = ScreeningStrategy(
    "uspstf_2021", "USPSTF 2021", PACK_YEARS, 20, recent_smokers_only=True
)
STRATEGIES = (
    USPSTF_2021,
    ScreeningStrategy("acs_2023", "ACS 2023", PACK_YEARS, 20),
    ScreeningStrategy(
        "uspstf_smoke_duration", "USPSTF SmokeDuration", YEARS_SMOKED, 20, recent_smokers_only=True
    ),
    ScreeningStrategy(
        "uspstf_race_specific",
        "USPSTF RaceSpecific",
        PACK_YEARS,
        {"black": 13, "white": 20},
        recent_smokers_only=True,
    ),
    ScreeningStrategy("plcom2012", "PLCOm2012", PLCO, 0.0151),
    ScreeningStrategy("plcom2012_norace", "PLCOm2012 NoRace", PLCO_NO_RACE, 0.0151),
    ScreeningStrategy("plcom2012_update", "PLCOm2012 Update", PLCO_UPDATE, 0.013),
    ScreeningStrategy(
        "plcom2012_race_specific",
        "PLCOm2012 RaceSpecific",
        PLCO,
        {"black": 0.0087, "white": 0.0151},
    ),
    ScreeningStrategy("lcrat", "LCRAT", LCRAT, 0.014),
    ScreeningStrategy("lcdrat", "LCDRAT", LCDRAT, 0.008),
)


@dataclass(frozen=True)
class StrategyDecision:
    """One strategy's result, as arrays of shape (person_count,)."""

    strategy: ScreeningStrategy
    measure_values: FloatArray
    thresholds: FloatArray
    meets_other_criteria: FloatArray
    """Whether all conditions but the threshold hold: 1, 0 or NaN."""

    @cached_property
    def eligible(self) -> FloatArray:
        """1 if eligible, 0 if not, and NaN if a required input is missing."""
        return self.apply_thresholds(self.thresholds)

    def apply_thresholds(self, thresholds: FloatArray | float) -> FloatArray:
        """Return `eligible` under other thresholds. Any failed condition gives 0, not NaN."""
        return _combine_conditions(
            self.meets_other_criteria, _is_at_least(self.measure_values, thresholds)
        )

    @property
    def scores(self) -> FloatArray:
        """The measure for ranking: -inf if another condition fails, NaN if one is unknown."""
        return np.select(
            [self.meets_other_criteria == 1, self.meets_other_criteria == 0],
            [self.measure_values, -np.inf],
            np.nan,
        )


def evaluate_strategies(
    population: Population, update_coefficients: PlcoCoefficients | None = None
) -> list[StrategyDecision]:
    """Apply all `STRATEGIES` to a population from `reconcile_population`.

    Without `update_coefficients`, PLCOm2012 Update is undecided for everyone.
    """
    lcrat_risks, lcdrat_risks = compute_lcrat_and_lcdrat_risks(population, LCRAT.horizon_years)
    values_by_measure = {
        PACK_YEARS: population.pack_years,
        YEARS_SMOKED: population.years_smoked,
        PLCO: compute_plcom2012_risk(population),
        PLCO_NO_RACE: compute_plcom2012_risk(population, NO_RACE_COEFFICIENTS),
        LCRAT: lcrat_risks,
        LCDRAT: lcdrat_risks,
    }
    if update_coefficients:
        values_by_measure[PLCO_UPDATE] = compute_plcom2012_risk(population, update_coefficients)
    decisions = []
    for strategy in STRATEGIES:
        if strategy.measure in values_by_measure:
            decision = apply_strategy(strategy, population, values_by_measure[strategy.measure])
        else:
            unknown_population = Population.from_fields(len(population))
            decision = apply_strategy(
                strategy, unknown_population, np.full(len(population), np.nan)
            )
        decisions.append(decision)
    return decisions


def apply_strategy(
    strategy: ScreeningStrategy, population: Population, measure_values: FloatArray
) -> StrategyDecision:
    """Apply `strategy`, given each person's value of its measure."""
    conditions = [np.ones(len(population))]
    if strategy.is_rule_based:
        conditions.append(is_screening_age(population.age))
    if strategy.recent_smokers_only:
        conditions.append(_is_at_least(MAX_YEARS_QUIT, population.years_quit))
    thresholds = strategy.get_thresholds(population)
    meets_other_criteria = _combine_conditions(*conditions)
    meets_other_criteria[np.isnan(thresholds)] = np.nan
    meets_other_criteria[population.ever_smoker == 0] = 0
    return StrategyDecision(strategy, measure_values, thresholds, meets_other_criteria)


def is_screening_age(age: FloatArray) -> FloatArray:
    """Return 1, 0 or NaN for each age, counted in completed years: 80.5 is still 80."""
    return _combine_conditions(
        _is_at_least(age, MIN_SCREENING_AGE), _is_at_least(MAX_SCREENING_AGE, np.floor(age))
    )


def _is_at_least(value: FloatArray | float, threshold: FloatArray | float) -> FloatArray:
    return np.where(np.isnan(value) | np.isnan(threshold), np.nan, value >= threshold)


def _combine_conditions(*conditions: FloatArray) -> FloatArray:
    """Return the three-valued logical AND of 1, 0 and NaN (unknown)."""
    return np.where(np.any(np.equal(conditions, 0), axis=0), 0.0, np.min(conditions, axis=0))
