"""Adds findings to the scan under review: from the networks, another tool or stored results."""

from functools import partial
from pathlib import Path

from napari_lungai.core.errors import Refusal
from napari_lungai.core.findings import Analysis
from napari_lungai.core.progress import Progress
from napari_lungai.viewer.state.model_runner import ModelLoader, ModelRunner
from napari_lungai.viewer.state.review_session import ReviewSession
from napari_lungai.viewer.state.viewport import Viewport


class AnalysisController:
    """Each method does nothing while no scan is open."""

    def __init__(
        self, session: ReviewSession, viewport: Viewport, model_runner: ModelRunner
    ) -> None:
        self._session = session
        self._viewport = viewport
        self._model_runner = model_runner

    def analyze_scan(self, lung_crop: bool = False) -> None:
        """Search the scan for nodules. With `lung_crop`, it is a piece of lung and not a chest."""
        if (scan := self._session.scan) is None:
            return

        def store_analysis(analysis: Analysis) -> None:
            self._session.add_analysis(scan, analysis)
            prefix = "Analysed" if scan is self._session.scan else "The other scan was analysed"
            self._session.message_posted.emit(f"{prefix} in {analysis.seconds['total']:.1f} s.")

        self._viewport.focus_canvas()
        self._model_runner.submit_scan_analysis(scan, lung_crop, store_analysis)

    def import_findings(self, path: Path) -> None:
        """Import and score the masks or marks in the file `path`."""
        if (scan := self._session.scan) is None:
            return

        def read_findings(load_models: ModelLoader, progress: Progress) -> Analysis:
            models = load_models()
            from napari_lungai.pipeline.finding_import import import_findings

            return import_findings(scan, path, models, progress)

        self._viewport.focus_canvas()
        store_findings = partial(self._session.add_imported_findings, scan)
        self._model_runner.submit_model_job(read_findings, store_findings)

    def open_results(self, directory: Path) -> None:
        """Add the result that `lungai analyze` wrote for the scan in `directory`."""
        if (scan := self._session.scan) is None:
            return
        self._model_runner.set_results_directory(directory)
        analysis = self._model_runner.service.find_stored_analysis(scan)
        if analysis is None:
            raise Refusal(f"{directory} holds no result for this scan; choose another directory.")
        self._session.add_analysis(scan, analysis)
