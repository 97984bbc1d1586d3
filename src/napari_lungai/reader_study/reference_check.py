"""Validation of a reference standard's coordinates against the scans that it names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from napari_lungai.core.errors import InvalidFileError
from napari_lungai.core.geometry import Geometry
from napari_lungai.core.scan import Scan
from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.reader_study.external_reference import ExternalReference
from napari_lungai.reader_study.records.cad_results import CadResults
from napari_lungai.stats.detection.coordinate_check import (
    RAS_TO_LPS,
    check_coordinate_system,
    has_opacity,
)

_MAX_SAMPLED_SCANS = 10
_RAS_ADVICE = "negate coordX and coordY to convert RAS to LPS"


@dataclass(frozen=True)
class ReferenceCheckCase:
    """What the validation needs of one case."""

    seriesuid: str
    geometry: Geometry
    load_scan: Callable[[], Scan]
    cad_results: CadResults | None


def check_reference_positions(
    reference: ExternalReference, cases: Mapping[str, ReferenceCheckCase]
) -> None:
    """Raise `Refusal` if `reference`, whose rows are keyed by case name, does not fit `cases`."""
    _check_bounds(reference.nodules, cases, is_exclusion_list=False)
    _check_bounds(reference.excluded, cases, is_exclusion_list=True)
    model_marks = MarkTable.from_rows(
        [
            (case.seriesuid, np.array(finding["center_lps_mm"]), 1.0)
            for case in cases.values()
            if case.cad_results
            for finding in case.cad_results["findings"]
        ]
    )
    tables = {"The reference": reference.nodules, "The exclusion list": reference.excluded}
    for table_name, table in tables.items():
        scan_names = [cases[name].seriesuid for name in table.scan_names]
        renamed = MarkTable(scan_names, table.centers_lps_mm, table.values)
        check_coordinate_system(renamed, model_marks, table_name, "the model's findings")
    _check_attenuation(reference.nodules, cases)


def _check_bounds(
    table: MarkTable, cases: Mapping[str, ReferenceCheckCase], is_exclusion_list: bool
) -> None:
    """Reject rows outside their scan; tolerate an excluded one, unless it would fit as RAS."""
    for name, center in zip(table.scan_names, table.centers_lps_mm, strict=True):
        geometry = cases[name].geometry
        if geometry.contains_points(center):
            continue
        fits_as_ras = geometry.contains_points(center * RAS_TO_LPS)
        if fits_as_ras or not is_exclusion_list:
            kind = "excluded finding" if is_exclusion_list else "reference nodule"
            position = ", ".join(f"{value:g}" for value in center)
            advice = _RAS_ADVICE if fits_as_ras else "give its centre in LPS millimetres"
            raise InvalidFileError(
                f"The {kind} at ({position}) is outside scan {cases[name].seriesuid}; {advice}."
            )


def _check_attenuation(nodules: MarkTable, cases: Mapping[str, ReferenceCheckCase]) -> None:
    """Compare both coordinate systems on the voxels of scans that contain both positions."""
    rows_by_case: dict[str, list[int]] = {}
    for row, name in enumerate(nodules.scan_names):
        if cases[name].geometry.contains_points(nodules.centers_lps_mm[row] * RAS_TO_LPS):
            rows_by_case.setdefault(name, []).append(row)
    lps_count = 0
    ras_scans = []
    for name, rows in list(rows_by_case.items())[:_MAX_SAMPLED_SCANS]:
        scan = cases[name].load_scan()
        for row in rows:
            center = nodules.centers_lps_mm[row]
            diameter_mm = nodules.diameters_mm[row]
            if has_opacity(scan, center, diameter_mm):
                lps_count += 1
            elif has_opacity(scan, center * RAS_TO_LPS, diameter_mm):
                ras_scans.append(cases[name].seriesuid)
    if len(ras_scans) > lps_count:
        raise InvalidFileError(
            f"The reference's nodules lie on lung opacities only when read as RAS, first in scan "
            f"{ras_scans[0]}; {_RAS_ADVICE}."
        )
