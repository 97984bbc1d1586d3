"""The table of lobe volumes and emphysema indices, and the offer to the Brock form."""

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QFileDialog, QLabel, QWidget

from napari_lungai.core.lobes.densitometry import (
    EMPHYSEMA_THRESHOLD_HU,
    MIN_EMPHYSEMA_PERCENT,
    LungMeasurements,
)
from napari_lungai.core.lobes.regions import LobeLabel
from napari_lungai.core.lobes.segmentation import LobeSegmentation, get_cached_lobes
from napari_lungai.io.lobe_export import export_lobes
from napari_lungai.viewer.layers.lobe_layer import LOBE_COLORS
from napari_lungai.viewer.state.job_queue import JobQueue
from napari_lungai.viewer.state.review_session import ReviewSession
from napari_lungai.viewer.toolkit.qt_controls import create_button, create_row, create_text_label
from napari_lungai.viewer.widgets.session_page import SessionPage

POLL_INTERVAL_MS = 200


class LungMeasurementsWidget(SessionPage):
    """It never waits for the segmentation, which the session starts when a scan opens."""

    def __init__(
        self,
        session: ReviewSession,
        jobs: JobQueue,
        layer_button: QWidget,
    ) -> None:
        super().__init__(session)
        self._jobs = jobs
        self.table_label = QLabel()
        self.table_label.setTextFormat(Qt.TextFormat.RichText)
        self.warning_label = create_text_label()
        self.suggestion_button = create_button(
            "",
            lambda: session.run_reporting_errors(self._apply_suggestion),
            f"An index of {MIN_EMPHYSEMA_PERCENT:g} % or more indicates emphysema. The Brock model "
            "uses emphysema that a reader sees, so check the images.",
        )
        self.export_button = create_button(
            "Export lobes…", lambda: session.run_reporting_errors(self._export_lobes)
        )
        self.add_widgets(
            self.table_label,
            self.warning_label,
            self.suggestion_button,
            create_row(layer_button, self.export_button),
        )
        self._poll_timer = QTimer(self)
        self._poll_timer.setSingleShot(True)
        self._poll_timer.timeout.connect(self.update_if_visible)

    def update_widgets(self) -> None:
        segmentation = self._get_segmentation()
        if segmentation:
            self.table_label.setText(_format_table(segmentation.measurements))
            self.warning_label.setText(" ".join(segmentation.list_warnings()))
        elif self.session.scan:
            self.table_label.clear()
            self.warning_label.setText("Segmenting the lobes…")
            self._poll_timer.start(POLL_INTERVAL_MS)
        else:
            self.table_label.clear()
            self.warning_label.clear()

        has_lungs = segmentation is not None and segmentation.anatomy.has_lungs
        self.export_button.setEnabled(has_lungs)
        suggestion = segmentation.suggest_emphysema() if segmentation else None
        self.suggestion_button.setVisible(suggestion is not None)
        self.suggestion_button.setText(f"Set emphysema on CT to {'yes' if suggestion else 'no'}")
        self.suggestion_button.setEnabled(suggestion != self.session.patient.emphysema)

    def _get_segmentation(self) -> LobeSegmentation | None:
        return get_cached_lobes(self.session.scan) if self.session.scan else None

    def _export_lobes(self) -> None:
        scan = self.session.scan
        if scan and (directory := QFileDialog.getExistingDirectory(self, "Export the lobes into")):
            self._jobs.submit_job(
                lambda _: export_lobes(scan, directory),
                lambda path: self.session.message_posted.emit(f"Exported the lobes to {path}."),
            )

    def _apply_suggestion(self) -> None:
        if segmentation := self._get_segmentation():
            self.session.update_patient(emphysema=segmentation.suggest_emphysema())


def _format_table(measurements: LungMeasurements) -> str:
    """Return an HTML table, with each region's color in the layer as a legend."""
    if measurements.total is None:
        return ""
    colors = {label.display_name: LOBE_COLORS[label] for label in LobeLabel}
    rows = [
        '<tr><th align="left">Region</th><th align="right">Volume</th>'
        f'<th align="right">Below {EMPHYSEMA_THRESHOLD_HU} HU</th></tr>'
    ]
    for row in measurements.list_rows():
        swatch = f'<font color="{colors[row.name]}">■</font> ' if row.name in colors else ""
        rows.append(
            f'<tr><td>{swatch}{row.name}</td><td align="right">{row.volume_ml:,.0f} ml</td>'
            f'<td align="right">{row.emphysema_percent:.1f} %</td></tr>'
        )
    return f'<table width="100%">{"".join(rows)}</table>'
