"""The base class of tabs and docks that show the session."""

from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_lungai.viewer.state.review_session import ReviewSession
from napari_lungai.viewer.toolkit.qt_controls import connect_for_lifetime


class SessionPage(QWidget):
    """Calls `update_widgets` when it is shown, and when the session changes while it is visible."""

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self.session = session
        connect_for_lifetime(session.changed, self.update_if_visible, self)

    def add_widgets(self, *widgets: QWidget) -> None:
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 2, 2)
        layout.setSpacing(3)
        for widget in widgets:
            layout.addWidget(widget)

    def update_widgets(self) -> None:
        raise NotImplementedError

    def update_if_visible(self) -> None:
        if self.isVisible():
            self.update_widgets()

    def showEvent(self, event: QShowEvent) -> None:
        self.update_widgets()
