"""Gives a synthetic analysis the provenance of a search by the default models."""

from dataclasses import replace

from napari_lungai.core.findings import MAX_FP_PER_SCAN
from napari_lungai.core.provenance import SearchScope
from napari_lungai.pipeline.provenance import describe_search, read_default_models


def mark_as_searched(analysis):
    checksums, calibration = read_default_models()
    search = describe_search(SearchScope.LUNGS, MAX_FP_PER_SCAN, calibration)
    return replace(analysis, models=checksums, search=search)
