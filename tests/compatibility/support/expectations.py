"""Comparing observed values with those that release 0.1.0 gave, which are in expected/."""

import json
import math
from pathlib import Path

EXPECTED_DIRECTORY = Path(__file__).parents[1] / "expected"


def load_expected(name: str):
    return json.loads((EXPECTED_DIRECTORY / f"{name}.json").read_bytes())


def list_differences(actual, expected, tolerance: float, path: str = "") -> list[str]:
    """Return where `actual` departs from `expected`. A mapping may have additional keys."""
    differences = []
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                differences += list_differences(actual[key], value, tolerance, f"{path}/{key}")
            else:
                differences.append(f"{path}/{key} is missing")
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            return [f"{path} has {len(actual)} items, expected {len(expected)}"]
        for index, value in enumerate(expected):
            differences += list_differences(actual[index], value, tolerance, f"{path}/{index}")
    elif isinstance(expected, float) and isinstance(actual, int | float):
        if not math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance):
            differences.append(f"{path} is {actual!r}, expected {expected!r}")
    elif actual != expected:
        differences.append(f"{path} is {actual!r}, expected {expected!r}")
    return differences


def assert_matches_release(name: str, actual, tolerance: float = 1e-6) -> None:
    """Assert that the JSON-serializable `actual` contains expected/`name`.json."""
    differences = list_differences(json.loads(json.dumps(actual)), load_expected(name), tolerance)
    assert not differences, "\n".join([f"expected/{name}.json:", *differences])


def collect_key_paths(value, prefix: str = "") -> set[str]:
    """Return the path of every key in a JSON value. The items of a list share the path `[]`."""
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            paths |= {f"{prefix}/{key}"} | collect_key_paths(item, f"{prefix}/{key}")
    elif isinstance(value, list):
        for item in value:
            paths |= collect_key_paths(item, f"{prefix}[]")
    return paths


def assert_keeps_names(name: str, actual_names) -> None:
    """Assert that `actual_names` includes every name in expected/`name`.json."""
    missing_names = sorted(set(load_expected(name)) - set(actual_names))
    assert not missing_names, f"Names in expected/{name}.json are missing: {missing_names}"
