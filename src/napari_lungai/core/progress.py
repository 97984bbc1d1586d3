"""Progress reporting and cancellation for long-running jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

from napari_lungai.core.errors import Cancelled


@dataclass(frozen=True)
class Progress:
    """A progress callback and a cancellation token, both optional.

    Attributes:
        report: Called as `report(stage, fraction)`, with the name of the current stage and the
            completed fraction of that stage, from 0 to 1.
        cancel: Once this event is set, the job raises `Cancelled` at its next progress report.
    """

    report: Callable[[str, float], object] | None = None
    cancel: Event | None = None

    def __call__(self, stage: str, fraction: float = 0.0) -> None:
        if self.cancel is not None and self.cancel.is_set():
            raise Cancelled
        if self.report is not None:
            self.report(stage, fraction)


NO_PROGRESS = Progress()
