"""Write a scan's lobes and lungs as label images, and their measurements as a table."""

from os import PathLike
from pathlib import Path

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import reorient_volume
from napari_lungai.core.lobes.segmentation import LobeSegmentation, segment_lobes
from napari_lungai.core.lung_anatomy import MIN_LUNG_VOLUME_ML
from napari_lungai.core.scan import Scan
from napari_lungai.io.analysis_results import get_result_directory_name
from napari_lungai.io.tables.table import write_table
from napari_lungai.io.volumes.volume_files import write_volume

LOBE_IMAGE_FILE = "lobes.nii.gz"
LUNG_IMAGE_FILE = "lungs.nii.gz"
LOBE_TABLE_FILE = "lobes.csv"


def export_lobes(scan: Scan, output_directory: str | PathLike[str]) -> Path:
    """Write the label images, on the scan's own grid, and the table of measurements.

    Returns the directory that holds them: the scan's name within `output_directory`.
    """
    segmentation = require_lobes(scan)
    directory = Path(output_directory, get_result_directory_name(scan))
    directory.mkdir(parents=True, exist_ok=True)
    for file_name, resample_labels in (
        (LOBE_IMAGE_FILE, segmentation.resample_lobes),
        (LUNG_IMAGE_FILE, segmentation.resample_lungs),
    ):
        labels = resample_labels(scan.geometry)
        labels, _ = reorient_volume(labels, scan.geometry, scan.source_geometry.direction)
        write_volume(directory / file_name, labels, scan.source_geometry)
    records = build_lobe_records(segmentation)
    warnings = " ".join(segmentation.list_warnings())
    rows = [[*record.values(), warnings] for record in records]
    write_table(directory / LOBE_TABLE_FILE, [*records[0], "warnings"], rows)
    return directory


def require_lobes(scan: Scan) -> LobeSegmentation:
    """Return the lobes of `scan`, or raise `Refusal` if it shows no lungs."""
    segmentation = segment_lobes(scan)
    if not segmentation.anatomy.has_lungs:
        raise Refusal(
            f"The scan shows {segmentation.anatomy.volume_ml:.0f} ml of lung, below the minimum "
            f"of {MIN_LUNG_VOLUME_ML} ml; open a chest CT."
        )
    return segmentation


def build_lobe_records(segmentation: LobeSegmentation) -> list[dict[str, str | float]]:
    """Return the rounded measurements of each lobe, each lung and the total."""
    return [
        {
            "region": row.name,
            "volume_ml": round(row.volume_ml),
            "emphysema_percent": round(row.emphysema_percent, 1),
        }
        for row in segmentation.measurements.list_rows()
    ]
