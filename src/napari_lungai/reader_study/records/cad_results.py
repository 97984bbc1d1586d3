"""The model's findings on one case, as they are frozen in `model/<case>.json`."""

from typing import TypedDict, cast

from napari_lungai.core.findings import Analysis
from napari_lungai.io.serialization import JsonRecord, serialize_finding


class CadFinding(TypedDict):
    """The keys that a study reads directly. The record is also valid for `deserialize_finding`."""

    shown: bool
    """Whether aided readers see it."""
    center_lps_mm: list[float]
    probability: float
    mask: JsonRecord


class CadResults(TypedDict):
    """All findings, the most probable first, and the checksum of each model."""

    models: dict[str, str]
    findings: list[CadFinding]


def serialize_cad_results(analysis: Analysis, fp_per_scan: float) -> CadResults:
    """Return the frozen form of `analysis`, showing the findings within `fp_per_scan`."""
    findings = [
        {
            "shown": (finding.fp_per_scan or 0) <= fp_per_scan,
            "center_lps_mm": list(finding.center_lps_mm),
            **serialize_finding(finding),
        }
        for finding in analysis.findings
    ]
    return CadResults(models=dict(analysis.models), findings=cast(list[CadFinding], findings))
