"""The viewer's state and controllers on napari's `ViewerModel`, with no display or event loop."""

from collections import deque

import pytest
from psygnal import Signal
from qtpy.QtCore import QObject

from napari_lungai import Review
from napari_lungai.core.progress import NO_PROGRESS
from support.synthetic_data import make_analysis, make_noise_scan


class ManualJobQueue:
    """A `JobQueue` whose jobs run in the test's thread, when it calls `run_jobs`."""

    busy_changed = Signal()

    def __init__(self, session):
        self._session = session
        self._jobs = deque()

    @property
    def is_busy(self):
        return bool(self._jobs)

    def submit_job(self, job, on_result, on_error=None):
        self._jobs.append((job, on_result, on_error))

    def run_jobs(self):
        while self._jobs:
            self._session.run_reporting_errors(lambda: self._run_job(*self._jobs[0]))
            self._jobs.popleft()
            if not self._jobs:
                self.busy_changed.emit()

    @staticmethod
    def _run_job(job, on_result, on_error):
        try:
            result = job(NO_PROGRESS)
        except Exception as error:
            if on_error is None:
                raise
            on_error(error)
        else:
            on_result(result)


@pytest.fixture(autouse=True)
def default_napari_settings():
    """Override the parent directory's fixture, which starts an X server."""


@pytest.fixture
def owner():
    return QObject()


@pytest.fixture
def session():
    """Return a session on a scan with three stored findings, of which the first is selected."""
    from napari.components import ViewerModel

    from napari_lungai.viewer.state.review_session import ReviewSession

    scan = make_noise_scan()
    Review(scan).add_analysis(make_analysis(scan))
    session = ReviewSession(ViewerModel(), defer=lambda _: None)
    session.show_scan(scan, "ct")
    return session


@pytest.fixture
def messages(session):
    """Return the list that receives the session's messages."""
    messages = []
    session.message_posted.connect(lambda text: messages.append(text))
    return messages


@pytest.fixture
def viewport(session, owner):
    from napari_lungai.viewer.state.viewport import Viewport

    viewport = Viewport(session, owner)
    session.emit_scan_opened()
    return viewport


@pytest.fixture
def jobs(session):
    return ManualJobQueue(session)


@pytest.fixture
def prefetch_jobs(session):
    return ManualJobQueue(session)
