"""Recording what made an analysis, and comparing it with the installed models without torch."""

from dataclasses import astuple
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from napari_lungai.core.digest import compute_file_sha256, compute_short_digest
from napari_lungai.core.filesystem.data_directory import get_data_directory
from napari_lungai.core.findings import MAX_FP_PER_SCAN
from napari_lungai.core.provenance import SearchProvenance, SearchScope

# The viewer imports this module at start-up. `napari_lungai.models` must be imported only after
# the window has loaded OpenGL, or its guard against Triton's crash does not apply.
if TYPE_CHECKING:
    from napari_lungai.models.calibration import Calibration


def describe_search(
    scope: SearchScope, fp_per_scan: float, calibration: "Calibration | None"
) -> SearchProvenance:
    """Return the `SearchProvenance` of an analysis that lists its findings at `fp_per_scan`."""
    software_version = version("napari-lungai")
    if calibration is None or scope is SearchScope.POINTS:
        return SearchProvenance(scope, version=software_version)
    max_fp_per_scan = max(fp_per_scan, MAX_FP_PER_SCAN)
    digest = compute_short_digest(astuple(calibration))
    return SearchProvenance(
        scope, float(fp_per_scan), float(max_fp_per_scan), digest, software_version
    )


def read_default_models() -> tuple[dict[str, str], "Calibration | None"]:
    """Return the checksums and calibration of `load_models()`, without importing torch."""
    from napari_lungai.models.calibration import find_calibration

    weights_directory = Path(str(files("napari_lungai.models") / "weights"))
    paths = [
        *weights_directory.glob("*.safetensors"),
        *get_data_directory().glob("classifier.safetensors"),
    ]
    checksums = {path.stem: compute_file_sha256(path) for path in paths}
    return checksums, find_calibration([weights_directory], checksums)
