"""Which findings are listed at a false-positive rate, and in which order."""

from collections.abc import Iterable
from dataclasses import replace

from napari_lungai.core.findings import Finding

LARGE_DIAMETER_MM = 15.0
"""The size from which Lung-RADS v2022 classes a solid nodule as 4B at baseline."""
SUSPICIOUS_DIAMETER_MM = 6.0
"""The size from which Fleischner 2017 recommends routine follow-up."""
MIN_SUSPICION = 0.5
MAX_IMPORTANT_FP_PER_SCAN = 5.0
"""Above this rate, few large or suspicious candidates in `train` and `val` scans are nodules."""


def is_important(finding: Finding) -> bool:
    """Return whether `finding` is large or suspicious enough to be listed at every rate."""
    if (finding.fp_per_scan or 0) > MAX_IMPORTANT_FP_PER_SCAN:
        return False
    diameter_mm = finding.mask.diameter_mm
    is_suspicious = finding.suspicion >= MIN_SUSPICION and diameter_mm >= SUSPICIOUS_DIAMETER_MM
    return is_suspicious or diameter_mm >= LARGE_DIAMETER_MM


def is_listed(finding: Finding, fp_per_scan: float) -> bool:
    """Return whether `finding` is listed at `fp_per_scan`. One without a rate always is."""
    return (finding.fp_per_scan or 0) <= fp_per_scan or is_important(finding)


def get_priority_key(finding: Finding) -> tuple[bool, float, int]:
    """Return a sort key: important findings by descending suspicion, then the rest by label."""
    if is_important(finding):
        return False, -finding.suspicion, finding.label
    return True, 0.0, finding.label


def partition_findings(
    findings: Iterable[Finding], fp_per_scan: float
) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """Return the listed and the unlisted findings in their order, relabelled from 1."""
    listed: list[Finding] = []
    unlisted: list[Finding] = []
    for finding in findings:
        (listed if is_listed(finding, fp_per_scan) else unlisted).append(finding)
    return relabel_findings(listed), relabel_findings(unlisted, first_label=len(listed) + 1)


def relabel_findings(findings: Iterable[Finding], first_label: int = 1) -> tuple[Finding, ...]:
    """Return `findings` with consecutive labels."""
    return tuple(replace(one, label=label) for label, one in enumerate(findings, first_label))
