"""A synthetic cohort with a known disparity, for tutorials and tests."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_lungai.clinical.screening.plcom2012 import NO_RACE_COEFFICIENTS, compute_plcom2012_risk
from napari_lungai.clinical.screening.population import Population
from napari_lungai.clinical.screening.strategies import PLCO_NO_RACE

_RACE_FRACTIONS = {"black": 0.6, "white": 0.35, "hispanic": 0.03, "asian": 0.015, "other": 0.005}
_CASE_FATALITY_RATE = 0.6


def generate_synthetic_cohort(
    person_count: int, disparity: float, seed: int
) -> dict[str, NDArray[Any]]:
    """Return the columns of a cohort of ever-smokers, followed for the 6 years of PLCOm2012.

    All races are sampled from the same distributions, and get cancer as PLCOm2012 NoRace predicts.
    Black people's cigarettes a day are then reduced by the fraction `disparity`, which gives them
    the same risk at fewer pack-years.
    """
    rng = np.random.default_rng(seed)

    def sample_bernoulli(probability: float | NDArray[np.float64]) -> NDArray[np.int_]:
        return (rng.random(person_count) < probability).astype(int)

    race = rng.choice(list(_RACE_FRACTIONS), person_count, p=list(_RACE_FRACTIONS.values()))
    age = np.clip(rng.normal(60, 8, person_count), 40, 85).round()
    years_since_starting = age - rng.integers(14, 26, person_count)
    is_current_smoker = sample_bernoulli(0.62)
    years_quit = np.ceil(years_since_starting * rng.uniform(0.02, 0.8, person_count))
    years_quit[is_current_smoker == 1] = 0
    cigarettes_per_day = np.clip(rng.lognormal(np.log(17), 0.55, person_count), 1, 80)
    columns: dict[str, NDArray[Any]] = {
        "age": age,
        "education": rng.choice(
            np.arange(1, 7), person_count, p=[0.3, 0.33, 0.07, 0.18, 0.08, 0.04]
        ),
        "bmi": np.clip(rng.lognormal(np.log(28), 0.2, person_count), 15, 65).round(1),
        "copd": sample_bernoulli(0.11),
        "personal_cancer": sample_bernoulli(0.07),
        "relatives_with_lung_cancer": rng.choice(3, person_count, p=[0.9, 0.09, 0.01]),
        "current_smoker": is_current_smoker,
        "cigarettes_per_day": cigarettes_per_day,
        "years_smoked": years_since_starting - years_quit,
        "years_quit": years_quit,
    }
    population = Population.from_fields(person_count, **columns)
    has_cancer = sample_bernoulli(compute_plcom2012_risk(population, NO_RACE_COEFFICIENTS))
    years_to_diagnosis = rng.uniform(0, PLCO_NO_RACE.horizon_years, person_count)
    years_to_death = years_to_diagnosis + rng.exponential(0.5, person_count)
    is_fatal = has_cancer & sample_bernoulli(_CASE_FATALITY_RATE)
    has_died = is_fatal & (years_to_death <= PLCO_NO_RACE.horizon_years)
    recorded_cigarettes = cigarettes_per_day * np.where(race == "black", 1 - disparity, 1)
    columns["cigarettes_per_day"] = np.maximum(recorded_cigarettes.round(), 1)
    return {
        "synthetic": np.full(person_count, "yes"),
        "race": race,
        "sex": rng.choice(["female", "male"], person_count),
        **columns,
        "lung_cancer": has_cancer,
        "years_to_lung_cancer": np.where(has_cancer, years_to_diagnosis.round(2), np.nan),
        "lung_cancer_death": has_died,
        "years_to_lung_cancer_death": np.where(has_died, years_to_death.round(2), np.nan),
    }
