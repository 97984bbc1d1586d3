"""Read the table that gives the patient, split and type of each mask or image file."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_lungai.core.errors import NotFoundError
from napari_lungai.core.mask import Mask
from napari_lungai.core.tables.identifiers import normalize_identifier
from napari_lungai.io.tables.luna16 import POSITION_COLUMNS
from napari_lungai.io.tables.malignancy_labels import PATIENT_COLUMNS, find_patient_column
from napari_lungai.io.tables.table import Table, read_table
from napari_lungai.io.volumes.volume_files import get_volume_name

_OPTIONAL_COLUMNS = (
    "scan_uid",
    *PATIENT_COLUMNS,
    "split",
    "type",
    "texture",
    "diameter_mm",
    "label",
)
_MIN_MATCH_RADIUS_MM = 3
# LIDC's texture scale: 1 is ground-glass, 3 part-solid and 5 solid.
_MAX_GROUND_GLASS_TEXTURE = 2
_MIN_SOLID_TEXTURE = 4


@dataclass(frozen=True)
class NoduleMetadata:
    """One table row. A missing text is empty and a missing number is NaN."""

    scan_uid: str = ""
    patient_id: str = ""
    split: str = ""
    nodule_type: str = ""
    diameter_mm: float = np.nan
    label: float = np.nan
    center_lps_mm: tuple[float, ...] = (np.nan,) * 3


def read_nodule_metadata(path: Path) -> dict[str, list[NoduleMetadata]]:
    """Read the rows of each file, keyed by the volume name in the seriesuid column."""
    table = read_table(path, ["seriesuid"], (*_OPTIONAL_COLUMNS, *POSITION_COLUMNS))
    if "type" in table.cells:
        nodule_types = [re.sub(r"[ _]", "-", name) for name in table.get_categories("type")]
    else:
        nodule_types = list(map(_classify_texture, _get_optional_numbers(table, "texture")))
    patient_ids = _get_optional_texts(table, find_patient_column(table) or "patient_id")
    coordinates = [_get_optional_numbers(table, column) for column in POSITION_COLUMNS]
    scan_uids = _get_optional_texts(table, "scan_uid")
    splits = table.get_categories("split") if "split" in table.cells else [""] * len(scan_uids)
    diameters_mm = _get_optional_numbers(table, "diameter_mm")
    labels = _get_optional_numbers(table, "label")

    rows_by_file = defaultdict(list)
    for row, file_name in enumerate(table.get_texts("seriesuid")):
        metadata = NoduleMetadata(
            scan_uid=scan_uids[row],
            patient_id=normalize_identifier(patient_ids[row]),
            split=splits[row],
            nodule_type=nodule_types[row],
            diameter_mm=diameters_mm[row],
            label=labels[row],
            center_lps_mm=tuple(column[row] for column in coordinates),
        )
        rows_by_file[get_volume_name(Path(file_name))].append(metadata)
    return dict(rows_by_file)


def find_nodule_metadata(
    table: dict[str, list[NoduleMetadata]], file_name: str, label: int, masks: dict[int, Mask]
) -> NoduleMetadata:
    """Return the row of the nodule `masks[label]`, matched by label and then by position."""
    rows = table[file_name]
    mask = masks[label]
    if len(masks) == 1 and len(rows) == 1:
        return rows[0]
    distances_mm = np.linalg.norm([row.center_lps_mm for row in rows] - mask.center_lps_mm, axis=1)
    radius_mm = max(mask.diameter_mm, _MIN_MATCH_RADIUS_MM)
    for row, is_distant in zip(rows, distances_mm >= radius_mm, strict=True):
        # The column may hold another kind of label, such as 1 for malignant.
        if row.label == label and not is_distant:
            return row
    if (distances_mm < radius_mm).any():
        return rows[int(np.nanargmin(distances_mm))]
    if rows[0].nodule_type or np.isfinite(rows[0].diameter_mm):
        raise NotFoundError(
            f"The table has no row for nodule {label} of {file_name}; give each nodule a row, "
            "with its label or its coordX, coordY and coordZ."
        )
    return rows[0]


def _get_optional_numbers(table: Table, column: str) -> list[float]:
    if column not in table.cells:
        return [np.nan] * len(table.line_numbers)
    return list(table.get_numbers(column, allow_empty=True))


def _get_optional_texts(table: Table, column: str) -> list[str]:
    return table.get_texts(column) if column in table.cells else [""] * len(table.line_numbers)


def _classify_texture(texture: float) -> str:
    if np.isnan(texture):
        return ""
    if texture <= _MAX_GROUND_GLASS_TEXTURE:
        return "ground-glass"
    return "part-solid" if texture < _MIN_SOLID_TEXTURE else "solid"
