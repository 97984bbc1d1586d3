"""The order in which a reader visits findings."""

from collections.abc import Iterable, Mapping

from napari_lungai.core.finding_priority import get_priority_key
from napari_lungai.review.state import ReviewedFinding, Verdict


def sort_by_priority(findings: Iterable[ReviewedFinding]) -> list[ReviewedFinding]:
    """Return `findings` with the clinically most important first."""
    return sorted(findings, key=lambda finding: get_priority_key(finding.original))


def rotate_labels(labels: list[int], first_label: int | None) -> list[int]:
    """Return `labels` rotated to start at `first_label`, or unchanged if it is absent.

    >>> rotate_labels([3, 1, 2], 1)
    [1, 2, 3]
    """
    if first_label is None or first_label not in labels:
        return labels
    index = labels.index(first_label)
    return labels[index:] + labels[:index]


def find_first_undecided(findings: Mapping[int, ReviewedFinding], labels: list[int]) -> int | None:
    """Return the first of `labels` whose finding has no verdict, or None."""
    for label in labels:
        if label in findings and findings[label].verdict is Verdict.UNDECIDED:
            return label
    return None
