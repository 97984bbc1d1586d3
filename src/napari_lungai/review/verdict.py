"""A reader's decision on a finding."""

from enum import StrEnum


class Verdict(StrEnum):
    """Whether the reader considers a finding a nodule. The values are stored."""

    UNDECIDED = "undecided"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNSURE = "unsure"


DUPLICATE_REASON = "duplicate"
REJECTION_REASONS = (
    "vessel",
    "scar or fibrosis",
    "consolidation",
    DUPLICATE_REASON,
    "artefact",
    "under 3 mm",
    "other",
)
