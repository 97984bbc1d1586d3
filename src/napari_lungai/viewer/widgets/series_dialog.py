"""Asks which series to open when a directory, DICOMDIR or zip file holds several."""

from pathlib import Path

from qtpy.QtWidgets import QDialog, QDialogButtonBox, QListWidget, QVBoxLayout, QWidget

from napari_lungai.io.dicom.files import is_zip
from napari_lungai.io.dicom.scan_header import parse_scan_header
from napari_lungai.io.dicom.series import (
    DicomSeries,
    append_series_selector,
    index_path,
    select_default_series,
)
from napari_lungai.viewer.toolkit.qt_controls import create_text_label


def choose_series(path: Path, parent: QWidget) -> Path | None:
    """Return a path that selects one series for `open_scan`, or None if the reader cancels."""
    if not (path.is_dir() or is_zip(path) or path.name.upper() == "DICOMDIR"):
        return path
    ct_series = index_path(path).ct_series
    if len(ct_series) < 2:
        return path
    dialog = SeriesDialog(ct_series, parent)
    selected_series = ct_series[dialog.series_list.currentRow()] if dialog.exec() else None
    dialog.deleteLater()
    return append_series_selector(path, selected_series.key) if selected_series else None


class SeriesDialog(QDialog):
    """Lists the series, with the default series of the latest study preselected."""

    def __init__(self, all_series: list[DicomSeries], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Which series?")
        proposed_series = _propose_series(all_series)
        patient_ids = {series.study_key[0] for series in all_series}
        self.series_list = QListWidget()
        for series in all_series:
            text = series.summary
            if len(patient_ids) > 1:
                text = f"{_format_patient(series)}: {text}"
            if series is proposed_series:
                text += " (proposed)"
            self.series_list.addItem(text)
        self.series_list.setCurrentRow(all_series.index(proposed_series))
        self.series_list.itemActivated.connect(self.accept)
        standard_button = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard_button.Open | standard_button.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.addWidget(create_text_label("Nodules are measured best on thin axial slices."))
        layout.addWidget(self.series_list)
        layout.addWidget(buttons)
        self.resize(620, 280)


def _propose_series(all_series: list[DicomSeries]) -> DicomSeries:
    latest = max(
        all_series, key=lambda series: str(parse_scan_header(series.header).study_date or "")
    )
    return select_default_series(
        [series for series in all_series if series.study_key == latest.study_key]
    )


def _format_patient(series: DicomSeries) -> str:
    header = parse_scan_header(series.header)
    return " ".join(filter(None, (header.patient_name, header.patient_id))) or "No name"
