"""Reading user-written TOML files into pydantic models."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from napari_lungai.core.errors import InvalidArgumentError, InvalidFileError
from napari_lungai.io.tables.header_detection import read_lines

_SettingsT = TypeVar("_SettingsT", bound=BaseModel)
_UNKNOWN_KEY_ERROR_TYPE = "extra_forbidden"
_MAX_KEY_DEPTH = 3
_MIN_SUGGESTION_SIMILARITY = 0.8


def read_settings(path: Path, model_class: type[_SettingsT]) -> _SettingsT:
    """Parse the TOML file at `path`, and validate it against `model_class`."""
    try:
        values = tomllib.loads("".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise InvalidFileError(f"{path.name} is not valid TOML: {error}; correct it.") from error
    return validate_settings(values, model_class, path.name)


def validate_settings(
    values: dict[str, Any], model_class: type[_SettingsT], source_name: str
) -> _SettingsT:
    """Validate `values`. A refusal starts with `source_name` and names one invalid key."""
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        message = _format_validation_error(error, model_class, source_name)
        raise InvalidArgumentError(message) from error


def _format_validation_error(
    error: ValidationError, model_class: type[BaseModel], source_name: str
) -> str:
    # A misspelt key is reported both as unknown and as missing, and the former is more useful.
    details = min(error.errors(), key=lambda item: item["type"] != _UNKNOWN_KEY_ERROR_TYPE)
    key_parts = [
        str(part + 1) if isinstance(part, int) else part  # users count list items from 1
        for part in details["loc"][:_MAX_KEY_DEPTH]
    ]
    key = ".".join(key_parts).removesuffix(".[key]")
    location = f"{source_name}, {key}" if key else source_name
    if details["type"] != _UNKNOWN_KEY_ERROR_TYPE:
        return f"{location}: {details['msg'].removeprefix('Value error, ')}; correct it."
    suggestions = get_close_matches(
        key_parts[-1].lower(), model_class.model_fields, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY
    )
    action = f"write {suggestions[0]}, above the first [table]" if suggestions else "correct it"
    return f"{location}: there is no such key here; {action}."
