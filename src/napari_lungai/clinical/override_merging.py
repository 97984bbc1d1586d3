"""Combine the reader's overrides of two findings that are merged into one."""

from collections.abc import Mapping
from typing import Any, get_args

from napari_lungai.clinical.nodule import BENIGN_FORMS, NoduleSigns, PetUptake

_MERGED_FIELDS = (*NoduleSigns.model_fields, "type", "side", "lobe", "spiculated")
_MAXIMUM_FIELDS = ("worrying", "slow_growth", "spiculated", "fissure_displaced", "wall_mm")


def merge_overrides(
    target_overrides: Mapping[str, Any], source_overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Keep every suspicious sign; drop sizes, and benign signs that only one finding has."""
    merged = {}
    for name in _MERGED_FIELDS:
        values = [
            overrides[name]
            for overrides in (target_overrides, source_overrides)
            if name in overrides
        ]
        if name in ("benign", "form") and target_overrides.get(name) != source_overrides.get(name):
            values = [value for value in values if name == "form" and value not in BENIGN_FORMS]
        elif name == "type" and len(set(values)) > 1:
            values = []
        elif name == "uptake":
            values.sort(key=get_args(PetUptake).index, reverse=True)
        elif name in _MAXIMUM_FIELDS:
            values.sort(reverse=True)
        if values:
            merged[name] = values[0]
    return merged
