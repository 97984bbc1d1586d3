"""A reader's exclusive session on a study, and the measurement of reading time."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from filelock import FileLock, Timeout

from napari_lungai.core.errors import Refusal
from napari_lungai.reader_study.plan import ReadingTask
from napari_lungai.reader_study.study import ReaderStudy


class ReaderSession:
    """An exclusive lock on a reader's readings, so that two windows do not both count time."""

    def __init__(self, study: ReaderStudy, reader: str | None = None) -> None:
        self.study = study
        self.reader = study.resolve_reader_name(reader)
        directory = study.get_reader_directory(self.reader)
        # The operating system releases the lock even if the process is killed.
        self._lock = FileLock(directory / "window.lock", blocking=False, mode=0o666)
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout as error:
            raise Refusal(
                f"{self.reader} has this study open in another window; go on there, or close it."
            ) from error
        except OSError as error:
            raise Refusal(
                f"Decisions cannot be saved in {study.directory} ({error.strerror}); "
                "if it is read-only or full, copy the folder to a disk that you can write to."
            ) from error

    def close(self) -> None:
        self._lock.release()

    def list_pending_tasks(self) -> list[ReadingTask]:
        """Return the session's remaining tasks; raise `Refusal` if none can be read now."""
        tasks, opens_at = self.study.get_pending_session(self.reader)
        if not tasks and self.study.plan.packet:
            raise Refusal("Every case of this packet is finished; send the folder back.")
        if not tasks:
            raise Refusal(f"{self.reader} has finished every case; there is nothing left to read.")
        if opens_at and opens_at > datetime.now(UTC):
            raise Refusal(
                f"Session {tasks[0].session} opens after the washout, on "
                f"{format_local_time(opens_at)}; come back then."
            )
        return tasks


class ReadingTimer:
    """The sum of the intervals between inputs, omitting those longer than `idle_timeout_s`."""

    def __init__(self, idle_timeout_s: float, clock: Callable[[], float] = time.time) -> None:
        # The wall clock, because the monotonic clock stops during system sleep.
        self._idle_timeout_s = idle_timeout_s
        self._clock = clock
        self._last_input_time: float | None = None
        self.elapsed_seconds = 0.0

    def record_input(self) -> None:
        """Count the time since the previous input, unless the reader was idle."""
        now = self._clock()
        if self._last_input_time is not None:
            interval_s = now - self._last_input_time
            if 0 < interval_s <= self._idle_timeout_s:
                self.elapsed_seconds += interval_s
        self._last_input_time = now

    def pause_timing(self) -> None:
        """Stop counting until the next input."""
        self._last_input_time = None


def format_local_time(timestamp: datetime) -> str:
    """Format an aware `timestamp` in the local time zone, to the minute."""
    return f"{timestamp.astimezone():%Y-%m-%d at %H:%M}"
