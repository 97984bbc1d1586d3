"""The analysis that a reader study freezes, identical whether it is stored or newly computed."""

from dataclasses import dataclass, replace
from pathlib import Path

from napari_lungai.core.errors import Refusal
from napari_lungai.core.finding_priority import relabel_findings
from napari_lungai.core.findings import Analysis
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.core.scan import Scan
from napari_lungai.pipeline.analysis_service import AnalysisService


@dataclass(frozen=True)
class StudyScanAnalyzer:
    """The callable that analyses each scan while a reader study is created."""

    models_directory: Path | None = None
    results_directory: Path | None = None

    def __call__(self, scan: Scan, progress: Progress = NO_PROGRESS) -> Analysis:
        """Return every finding, most probable first. The protocol's rate filters them later."""
        service = AnalysisService(
            self.models_directory, self.results_directory, require_same_models=True
        )
        stored_analysis = service.find_stored_analysis(scan)
        if stored_analysis and not service.can_reuse_analysis(stored_analysis):
            raise Refusal(
                f"The result in {self.results_directory} was computed at given points, on a lung "
                "crop, or with other weights or another version, so the model's curves would be "
                "wrong; omit --results, or run 'lungai analyze' again with the same --models."
            )
        analysis = stored_analysis or service.load_or_analyze_scan(scan, progress)
        findings = sorted(analysis.findings, key=lambda finding: -finding.probability)
        return replace(analysis, findings=relabel_findings(findings))
