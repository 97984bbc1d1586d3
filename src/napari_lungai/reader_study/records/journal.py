"""The events of a study's journal, which is the audit trail of the coordinator's actions."""

from typing import Annotated

from napari_lungai.review.event_store import EventRow
from napari_lungai.review.events import EventPayload, store_as


class StudyCreated(EventPayload):
    """The study was set up."""

    kind = "set up"
    case_count: Annotated[int, store_as("cases")]
    practice_count: Annotated[int, store_as("practice")]


class PacketCreated(EventPayload):
    """A packet was made for one session of one reader."""

    kind = "packed"
    reader: str
    session: int
    case_count: Annotated[int, store_as("cases")]
    includes_cad_marks: Annotated[bool, store_as("with_marks")]


class MergeStarted(EventPayload):
    """A merge is about to commit a transaction on one store."""

    kind = "merge started"
    store_path: Annotated[str, store_as("store")]
    """Relative to the study directory."""
    fingerprint: Annotated[str, store_as("scan")]
    row_digest: str
    """The digest of a row that the transaction adds, which shows whether it committed."""
    event_count: Annotated[int, store_as("events")]
    reading_count: Annotated[int, store_as("readings")]


class MergeCommitted(EventPayload):
    """At least one announced transaction committed; the counts are their totals."""

    kind = "merged"
    event_count: Annotated[int, store_as("events")]
    reading_count: Annotated[int, store_as("readings")]


class MergeAborted(EventPayload):
    """None of the announced transactions committed."""

    kind = "merge aborted"


class WrongClockDetected(EventPayload):
    """Reads have impossible lock times. Washouts count from this event's time instead."""

    kind = "wrong clock"
    readers: tuple[str, ...]
    lock_times: Annotated[list[str], store_as("locks")]


class WashoutViolated(EventPayload):
    """A packet was read before its session opened."""

    kind = "washout cut short"
    reader: str
    opens_at: Annotated[str, store_as("opens")]


class ConflictDetected(EventPayload):
    """Two copies of a reading have diverged."""

    kind = "conflict"
    reader: str
    arm: str
    case: str


class ConflictResolved(EventPayload):
    """The coordinator chose one copy of a diverged reading."""

    kind = "settled"
    reader: str
    arm: str
    case: str
    resolution: Annotated[str, store_as("kept")]


class AdjudicationReplaced(EventPayload):
    """A merge replaced a case's adjudication, whose events are archived here."""

    kind = "rulings replaced"
    case: str
    rows: Annotated[list[EventRow], store_as("events")]
