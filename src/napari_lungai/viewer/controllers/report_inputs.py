"""Keeps the default inputs of the open review up to date, and stores the user's settings."""

from typing import Any

from qtpy.QtCore import QObject

from napari_lungai.io.screening.patient_table import read_patient_table
from napari_lungai.io.user_settings import read_user_settings, update_user_settings
from napari_lungai.report.radiology.default_inputs import apply_default_inputs
from napari_lungai.report.radiology.letterhead import read_logo_png
from napari_lungai.viewer.state.review_session import ReviewSession
from napari_lungai.viewer.toolkit.qt_controls import connect_for_lifetime


class ReportInputsController:
    """Applies the defaults whenever the review, its prior or a setting changes."""

    def __init__(self, session: ReviewSession, owner: QObject) -> None:
        self._session = session
        self._applied_key: object = None
        connect_for_lifetime(session.changed, self._update_defaults, owner)

    def update_settings(self, **changes: Any) -> None:
        """Store `changes`, unless a file that they name is unusable."""
        if table_path := changes.get("patient_table"):
            read_patient_table(table_path)
        if logo_path := changes.get("letterhead_logo"):
            read_logo_png(logo_path)
        previous_reader = read_user_settings().reader
        settings = update_user_settings(**changes)
        self._applied_key = None
        if settings.reader != previous_reader:
            self._session.reopen_review()
        self._session.changed.emit()

    def _update_defaults(self) -> None:
        session = self._session
        review = session.review
        if review is None or session.is_study:
            self._applied_key = None
            return
        state = review.state
        prior_key = state.prior and (state.prior.fingerprint, review.case.exam.days_since_prior)
        key = (review, prior_key, tuple(state.follow_up.older_priors), state.signed_at is None)
        if key == self._applied_key:
            return
        self._applied_key = key

        def apply_defaults() -> None:
            if problems := apply_default_inputs(review):
                session.message_posted.emit(" ".join(problems))
            if review.state is not state:
                session.changed.emit()

        session.run_reporting_errors(apply_defaults)
