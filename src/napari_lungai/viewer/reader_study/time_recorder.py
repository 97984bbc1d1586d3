"""Measures the reading time of the open case, and stores it in the review."""

from qtpy.QtCore import QEvent, QObject, QTimer
from qtpy.QtGui import QInputEvent

from napari_lungai.reader_study.blinded_review import BlindedReview
from napari_lungai.reader_study.session import ReadingTimer
from napari_lungai.viewer.state.review_session import ReviewSession
from napari_lungai.viewer.toolkit.napari_layers import get_main_window
from napari_lungai.viewer.toolkit.qt_controls import connect_for_lifetime

SAVE_TIME_INTERVAL_MS = 10_000
SAVE_SELECTION_DELAY_MS = 400
"""The delay after a change of selection, so that saving does not hold up the redraw."""


class ReadingTimeRecorder(QObject):
    """Feeds the window's input events to `timer`, and saves its time and the selected label."""

    def __init__(self, session: ReviewSession, timer: ReadingTimer, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._timer = timer
        self._main_window = get_main_window(session.viewer)
        self._delay_timer = QTimer(self, singleShot=True, interval=SAVE_SELECTION_DELAY_MS)
        self._delay_timer.timeout.connect(self._save_reporting_errors)
        periodic_timer = QTimer(self, interval=SAVE_TIME_INTERVAL_MS)
        periodic_timer.timeout.connect(self._save_reporting_errors)
        periodic_timer.start()
        connect_for_lifetime(session.selection_changing, self._save_if_scan_closed, self)
        self._main_window.installEventFilter(self)
        self._main_window.windowHandle().installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QInputEvent):
            self._timer.record_input()
        elif event.type() == QEvent.Type.WindowDeactivate:
            self._timer.pause_timing()
        elif event.type() == QEvent.Type.Close and watched is self._main_window:
            self._session.selection_changing.emit()
            self._save_reporting_errors()
        return False

    def restart_timing(self) -> None:
        self._timer.elapsed_seconds = 0.0
        self._timer.pause_timing()
        self._timer.record_input()

    def schedule_save(self) -> None:
        self._delay_timer.start()

    def save_time(self) -> None:
        """Add the time since the last save to the open review."""
        review = self._session.review
        if isinstance(review, BlindedReview):
            review.record_reading_time(self._timer.elapsed_seconds, self._session.selected_label)
            self._timer.elapsed_seconds = 0.0

    def _save_reporting_errors(self) -> None:
        self._session.run_reporting_errors(self.save_time)

    def _save_if_scan_closed(self) -> None:
        """Save on `Viewer.close`, which removes the layers before the window's close event."""
        if self._session.image_layer is None:
            self._save_reporting_errors()
