"""LCRAT and LCDRAT: the risks of lung cancer, and of dying of it, without screening.

Katki et al., JAMA 2016;315:2300. The coefficients and baselines are the US National Cancer
Institute's fitted numbers, as its R packages lcmodels 2.0.0 and lcrisks 4.1.3 both hold them.
`lcrat_baseline.npz` has an array for each model, whose rows are the time in years, the hazard,
the survival and the survival from other causes. They must not be rounded: the survival is within
1e-8 of 1, and is raised to a large power.
"""

from pathlib import Path

import numpy as np

from napari_lungai.clinical.screening.population import RACES, Population
from napari_lungai.core.geometry import FloatArray

_BATCH_SIZE = 128  # keeps the (people, times) matrix in the CPU cache

# Log relative risks of lung cancer, death from lung cancer, and death from other causes.
_COEFFICIENTS = {
    "female": (-0.08057231219128483, -0.17844720662530067, -0.5697089961462865),
    "black": (0.21789212196251279, 0.39364405139776154, 0.3838528272032458),
    "hispanic": (-0.43413327448435046, -0.3752493238746119, 0.0008739375674067796),
    "other race": (-0.39556189101898726, -0.42084796833913146, -0.1637095357861994),
    "education": (-0.07143447840188284, -0.09708152050226364, -0.04451075198031694),
    "relatives": (0.4183142482749603, 0.42206688417110144, 0.0),
    "COPD or emphysema": (0.5634223603302638, 0.5544491729840105, 0.6511171028094914),
    "underweight": (0.060925046443548646, 0.3560827653585278, 0.6961086128407983),
    "over 20 a day": (0.3106088796130295, 0.2416716337672652, 0.12105005157868068),
    "30 to 40 pack-years": (0.49125382572442394, 0.5555150982724602, 0.07720778854305786),
    "40 to 50 pack-years": (0.562333781005111, 0.7476170362127077, 0.12331876063455777),
    "50 or more pack-years": (0.715752070796829, 0.8945033024266952, 0.18753174926346775),
    "ln age": (4.38686574636739, 6.067989872971984, 0.0),
    "ln BMI": (-0.7238568408346228, -0.8054156899548763, 0.0),
    "ln (years quit + 1)": (-0.32090455789884326, -0.377529292318733, -0.18665845610754486),
    "years smoked": (0.02400207198379798, 0.0, 0.0019489466051970945),
    "ln years smoked": (0.0, 0.3329563335159114, 0.0),
    "age squared": (0.0, 0.0, 0.0008416231106237788),
    "(BMI - 25) squared": (0.0, 0.0, 0.003605627791888026),
}


def compute_lcrat_and_lcdrat_risks(
    population: Population, horizon_years: float
) -> tuple[FloatArray, FloatArray]:
    """Return each person's LCRAT and LCDRAT risk within `horizon_years`, which is at most 10.

    Risks are fractions, and NaN for a never-smoker or a missing input.
    """
    terms = _build_model_terms(population)
    design_matrix = np.column_stack([terms[name] for name in _COEFFICIENTS])
    log_risks = design_matrix @ list(_COEFFICIENTS.values())
    # The last three inputs enter the model only through indicators, which do not propagate NaN.
    inputs = [
        log_risks[:, 0],
        population.race,
        population.cigarettes_per_day,
        population.pack_years,
    ]
    is_complete = np.isfinite(inputs).all(axis=0)
    cancer, cancer_death, other_death = np.exp(log_risks[is_complete]).T
    cancer_risks = np.full(len(population), np.nan)
    death_risks = np.full(len(population), np.nan)
    with np.load(Path(__file__).with_name("lcrat_baseline.npz")) as baselines:
        cancer_risks[is_complete] = _compute_absolute_risk(
            cancer, other_death, baselines["lcrat"], horizon_years
        )
        death_risks[is_complete] = _compute_absolute_risk(
            cancer_death, other_death, baselines["lcdrat"], horizon_years
        )
    # The models were fitted separately, so the risk of death can exceed the risk of cancer.
    return np.maximum(cancer_risks, death_risks), death_risks


def _build_model_terms(population: Population) -> dict[str, FloatArray]:
    is_white = population.race == RACES.index("white")
    is_black = population.race == RACES.index("black")
    is_hispanic = population.race == RACES.index("hispanic")
    pack_years = population.pack_years
    indicators = {
        "black": is_black,
        "hispanic": is_hispanic,
        "other race": ~(is_white | is_black | is_hispanic),
        "underweight": population.bmi <= 18.5,
        "over 20 a day": population.cigarettes_per_day > 20,
        "30 to 40 pack-years": (pack_years >= 30) & (pack_years < 40),
        "40 to 50 pack-years": (pack_years >= 40) & (pack_years < 50),
        "50 or more pack-years": pack_years >= 50,
    }
    return {name: indicator.astype(float) for name, indicator in indicators.items()} | {
        "female": population.female,
        "education": population.education,
        "relatives": np.minimum(population.relatives_with_lung_cancer, 2),
        "COPD or emphysema": population.copd_or_emphysema,
        "ln age": np.log(np.where(population.age > 0, population.age, np.nan)),
        "ln BMI": np.log(population.bmi),
        "ln (years quit + 1)": np.log1p(population.years_quit),
        "years smoked": population.years_smoked,
        "ln years smoked": np.log(
            np.where(population.years_smoked > 0, population.years_smoked, np.nan)
        ),
        "age squared": population.age**2,
        "(BMI - 25) squared": (population.bmi - 25) ** 2,
    }


def _compute_absolute_risk(
    event_risks: FloatArray, competing_risks: FloatArray, baseline: FloatArray, horizon_years: float
) -> FloatArray:
    """Sum h r S^r C^q over time, for the relative risks r (`event_risks`) and q.

    The rows of `baseline` are the time in years, the hazard h and the survivals S and C.
    """
    baseline = baseline[:, baseline[0] <= horizon_years]
    hazards = baseline[1]
    log_survivals = np.log(baseline[2:])
    relative_risks = np.column_stack([event_risks, competing_risks])
    sums = np.empty(len(relative_risks))
    for start in range(0, len(relative_risks), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        sums[batch] = np.exp(relative_risks[batch] @ log_survivals) @ hazards
    return event_risks * sums
