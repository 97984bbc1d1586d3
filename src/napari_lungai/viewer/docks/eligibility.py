"""The Screening Eligibility dock."""

from html import escape

from napari import Viewer
from qtpy.QtWidgets import QTextBrowser

from napari_lungai.clinical.patient import SCREENING_ELIGIBILITY_FIELDS, Patient
from napari_lungai.clinical.screening.eligibility import assess_eligibility
from napari_lungai.core.errors import Refusal
from napari_lungai.io.screening.settings import read_update_coefficients
from napari_lungai.viewer.state.review_session import ReviewSession
from napari_lungai.viewer.toolkit.qt_controls import create_scroll_area
from napari_lungai.viewer.widgets.forms import ClinicalDataForm
from napari_lungai.viewer.widgets.session_page import SessionPage


class EligibilityPanel(SessionPage):
    """Assesses the session's patient, whose data it shares with the Lung Review panel."""

    def __init__(self, napari_viewer: Viewer) -> None:
        session = ReviewSession.from_viewer(napari_viewer)
        super().__init__(session)
        self.form = ClinicalDataForm(
            session, Patient, session.update_patient, SCREENING_ELIGIBILITY_FIELDS
        )
        self.results_browser = QTextBrowser()
        self._assessed_patient: Patient | None = None
        self.add_widgets(create_scroll_area(self.form), self.results_browser)

    def update_widgets(self) -> None:
        patient = self.session.patient
        self.form.show_values(patient.dump_known_fields())
        if patient != self._assessed_patient:
            self._assessed_patient = patient
            self.results_browser.setHtml(_render_eligibility(patient))


def _render_eligibility(patient: Patient) -> str:
    paragraphs = []
    try:
        coefficients = read_update_coefficients()
    except Refusal as refusal:
        coefficients = None
        paragraphs.append(escape(str(refusal)))
    for result in assess_eligibility(patient, coefficients):
        paragraphs.append(f"<b>{result.title}</b><br>{escape(result.reason)}")
    return "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
