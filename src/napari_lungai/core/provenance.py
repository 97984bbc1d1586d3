"""The provenance of an analysis: what was searched, with what, and to which rate."""

from dataclasses import dataclass
from enum import StrEnum


class SearchScope(StrEnum):
    """The region that the detector searched, or the reason why it did not run."""

    LUNGS = "lungs"
    LUNG_CROP = "lung_crop"
    POINTS = "points"
    """Given points were segmented; nothing was searched."""
    IMPORT = "import"
    """Another program's findings were read; nothing was searched."""
    UNRECORDED = "unrecorded"
    """Stored by a version that recorded neither the region nor the false-positive rate."""


@dataclass(frozen=True)
class SearchProvenance:
    """The scope and false-positive rates of a search. A rate is None if it is unknown.

    The weights' checksums are in `Analysis.models`.
    """

    scope: SearchScope
    listed_fp_per_scan: float | None = None
    """The false-positive rate up to which `Analysis.findings` is complete."""
    max_fp_per_scan: float | None = None
    """The same for `findings` and `unlisted_findings` together."""
    calibration: str | None = None
    """The digest of the calibration that gave the rates."""
    version: str | None = None
    """The version of napari-lungai."""

    @property
    def has_run_detector(self) -> bool:
        return self.scope not in (SearchScope.POINTS, SearchScope.IMPORT)
