"""Read the TOML settings for screening: a cohort mapping and model coefficients."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from napari_lungai.clinical.screening.plcom2012 import PlcoCoefficients
from napari_lungai.core.filesystem.data_directory import get_data_directory
from napari_lungai.io.toml_settings import read_settings

UPDATE_COEFFICIENTS_FILE = "plcom2012_update.toml"


class CohortMapping(BaseModel):
    """Maps a cohort file's column names, codes and missing-value markers to the standard ones."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    missing: list[str] = []
    columns: dict[str, str] = {}
    codes: dict[str, dict[str, str | bool]] = {}


def read_cohort_mapping(path: Path | None) -> CohortMapping:
    """Read the mapping at `path`, or return an empty mapping for None."""
    return read_settings(path, CohortMapping) if path else CohortMapping()


def read_update_coefficients(path: Path | None = None) -> PlcoCoefficients | None:
    """Read the PLCOm2012 Update coefficients from `path`, or else from the data directory.

    Returns None if `path` is None and the data directory has no `UPDATE_COEFFICIENTS_FILE`.
    """
    if path is None:
        path = get_data_directory() / UPDATE_COEFFICIENTS_FILE
        if not path.exists():
            return None
    return read_settings(path, PlcoCoefficients)
