"""Detection of RAS coordinates in a table of nodules, from the voxels of the scans it names."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from napari_lungai.core.errors import Cancelled, InvalidFileError
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.core.scan import Scan
from napari_lungai.core.tables.mark_table import UNKNOWN_DIAMETER_MM, MarkTable
from napari_lungai.io.analysis_results import get_result_directory_name
from napari_lungai.io.scan_loader import open_scan
from napari_lungai.io.tables.malignancy_labels import MalignancyLabel
from napari_lungai.stats.detection.coordinate_check import RAS_TO_LPS, has_opacity

logger = logging.getLogger(__name__)

_MAX_SAMPLED_SCANS = 5
_MIN_RAS_COUNT = 2
"""A single mirrored position can lie on a vessel by chance."""
_MIN_RAS_TO_LPS_RATIO = 3


def check_point_positions(
    points: MarkTable, table_name: str, scan_paths: Sequence[Path], progress: Progress = NO_PROGRESS
) -> None:
    """Raise `InvalidFileError` if `points` lie on lung opacities only when read as RAS.

    Only the first few scans are opened. The values of `points` are ignored.
    """
    progress("Checking the coordinates")
    table = MarkTable(
        points.scan_names,
        points.centers_lps_mm,
        np.full(len(points.scan_names), UNKNOWN_DIAMETER_MM),
    )
    scans = (scan for path in scan_paths[:_MAX_SAMPLED_SCANS] for scan in _open_if_readable(path))
    _check_positions(table, table_name, ((get_result_directory_name(scan), scan) for scan in scans))


def check_label_positions(
    nodules: Sequence[MalignancyLabel], table_name: str, scan_paths: Mapping[str, Path]
) -> None:
    """Raise `InvalidFileError` if `nodules` lie on lung opacities only when read as RAS.

    Only the first few scans are opened. `scan_paths` has the scans by seriesuid.
    """
    table = MarkTable.from_rows(
        [
            (nodule.scan, np.array(nodule.center_lps_mm), nodule.diameter_mm or UNKNOWN_DIAMETER_MM)
            for nodule in nodules
        ]
    )
    names = [name for name in dict.fromkeys(table.scan_names) if name in scan_paths]
    named_scans = (
        (name, scan)
        for name in names[:_MAX_SAMPLED_SCANS]
        for scan in _open_if_readable(scan_paths[name])
    )
    _check_positions(table, table_name, named_scans)


def _open_if_readable(path: Path) -> Iterator[Scan]:
    """Yield the scan, or nothing if it cannot be opened: its own analysis reports the error."""
    try:
        scan = open_scan(path)
    except Cancelled:
        raise
    except Exception as error:
        logger.debug("The coordinate check skips a scan: %s", type(error).__name__)
    else:
        yield scan


def _check_positions(
    table: MarkTable, table_name: str, named_scans: Iterable[tuple[str, Scan]]
) -> None:
    lps_count = 0
    ras_scan_names = []
    for name, scan in named_scans:
        for row in table.get_row_indices(name):
            center = table.centers_lps_mm[row]
            diameter_mm = table.diameters_mm[row]
            if has_opacity(scan, center, diameter_mm):
                lps_count += 1
            elif has_opacity(scan, center * RAS_TO_LPS, diameter_mm):
                ras_scan_names.append(name)
        if lps_count > len(ras_scan_names):
            return
    ras_count = len(ras_scan_names)
    logger.debug("%d rows lie on opacities as LPS, %d only as RAS", lps_count, ras_count)
    if ras_count >= _MIN_RAS_COUNT and ras_count > _MIN_RAS_TO_LPS_RATIO * lps_count:
        raise InvalidFileError(
            f"{ras_count} rows of {table_name} lie on lung opacities only when read as RAS, first "
            f"in scan {ras_scan_names[0]}; negate coordX and coordY to give LPS."
        )
