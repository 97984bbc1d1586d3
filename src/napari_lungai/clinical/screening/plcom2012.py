"""PLCOm2012 and its refits: the risk of lung cancer within 6 years, for people who have smoked."""

from typing import Annotated

import numpy as np
from pydantic import Field

from napari_lungai.clinical.fields import ClinicalRecord
from napari_lungai.clinical.patient import Race
from napari_lungai.clinical.screening.population import Population
from napari_lungai.core.geometry import FloatArray


class PlcoCoefficients(ClinicalRecord):
    """Log-odds coefficients.

    A race that `race` omits gets no risk. If `race` is None, the model has no race term.
    """

    intercept: float
    age: float
    education: float
    bmi: float
    copd: float
    personal_cancer: float
    family_lung_cancer: float
    current_smoker: float
    intensity: float
    years_smoked: float
    years_quit: float
    race: Annotated[dict[Race, float], Field(min_length=1)] | None


# Tammemagi et al., NEJM 2013;368:728, Table 2 as updated on 3 July 2013.
_CENTER_AGE = 62
_CENTER_EDUCATION = 4
_CENTER_BMI = 27
_CENTER_INTENSITY = 0.4021541613
_CENTER_YEARS_SMOKED = 27
_CENTER_YEARS_QUIT = 10
ORIGINAL_COEFFICIENTS = PlcoCoefficients(
    intercept=-4.532506,
    age=0.0778868,
    education=-0.0812744,
    bmi=-0.0274194,
    copd=0.3553063,
    personal_cancer=0.4589971,
    family_lung_cancer=0.587185,
    current_smoker=0.2597431,
    intensity=-1.822606,
    years_smoked=0.0317321,
    years_quit=-0.0308572,
    race={
        "white": 0,
        "black": 0.3944778,
        "hispanic": -0.7434744,
        "asian": -0.466585,
        "american_indian_alaska_native": 0,
        "native_hawaiian_pacific_islander": 1.027152,
    },
)
# Tammemagi's 2016 refit, as two independent public implementations quote it.
NO_RACE_COEFFICIENTS = PlcoCoefficients(
    intercept=-4.536696,
    age=0.0778895,
    education=-0.0811569,
    bmi=-0.0251066,
    copd=0.3606082,
    personal_cancer=0.4683545,
    family_lung_cancer=0.584541,
    current_smoker=0.2675539,
    intensity=-1.767578,
    years_smoked=0.031949,
    years_quit=-0.0312719,
    race=None,
)


def compute_plcom2012_risk(
    population: Population, coefficients: PlcoCoefficients = ORIGINAL_COEFFICIENTS
) -> FloatArray:
    """Return each person's risk as a fraction, or NaN for a never-smoker or a missing input."""
    intensity = 10 / np.where(
        population.cigarettes_per_day > 0, population.cigarettes_per_day, np.nan
    )
    log_odds = (
        coefficients.intercept
        + coefficients.age * (population.age - _CENTER_AGE)
        + coefficients.education * (population.education - _CENTER_EDUCATION)
        + coefficients.bmi * (population.bmi - _CENTER_BMI)
        + coefficients.copd * population.copd
        + coefficients.personal_cancer * population.personal_cancer
        + coefficients.family_lung_cancer * np.minimum(population.relatives_with_lung_cancer, 1)
        + coefficients.current_smoker * population.current_smoker
        + coefficients.intensity * (intensity - _CENTER_INTENSITY)
        + coefficients.years_smoked * (population.years_smoked - _CENTER_YEARS_SMOKED)
        + coefficients.years_quit * (population.years_quit - _CENTER_YEARS_QUIT)
    )
    if coefficients.race:
        log_odds += population.map_race_to_values(coefficients.race)
    with np.errstate(over="ignore"):  # a very low consumption overflows to a risk of 0
        return np.asarray(1 / (1 + np.exp(-log_odds)))
