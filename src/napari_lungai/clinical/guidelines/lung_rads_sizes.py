"""The size thresholds of Lung-RADS v2022."""

from typing import NamedTuple

from napari_lungai.clinical.fields import format_field_value
from napari_lungai.clinical.nodule import LYMPH_NODE_LIMIT_MM, Exam, Nodule, round_half_up


class _SizeRow(NamedTuple):
    """A category, with the minimum total size and solid component that reach it."""

    category: str
    min_total: int
    min_core: int


# The assessment table in mm, by type and status; the first row whose minima are reached applies.
_SIZE_ROWS: dict[tuple[str, str], tuple[tuple[str, int, int], ...]] = {
    ("solid", "baseline"): (("4B", 15, 0), ("4A", 8, 0), ("3", 6, 0), ("2", 0, 0)),
    ("solid", "new"): (("4B", 8, 0), ("4A", 6, 0), ("3", 4, 0), ("2", 0, 0)),
    ("solid", "growing"): (("4B", 8, 0), ("4A", 0, 0)),
    ("part_solid", "baseline"): (("4B", 0, 8), ("4A", 6, 6), ("3", 6, 0), ("2", 0, 0)),
    ("part_solid", "new"): (("4B", 0, 4), ("4A", 6, 0), ("3", 0, 0)),
    ("part_solid", "growing"): (("4B", 0, 4), ("4A", 0, 0)),
    ("ground_glass", "baseline"): (("3", 30, 0), ("2", 0, 0)),
    ("ground_glass", "new"): (("3", 30, 0), ("2", 0, 0)),
    ("ground_glass", "growing"): (("3", 30, 0), ("2", 0, 0)),
}
_VOLUME_MM3_BY_DIAMETER_MM = {0: 0, 4: 34, 6: 113, 8: 268, 10: 524, 15: 1767, 30: 14137}
"""The table's volume equivalent of each diameter in mm."""


def look_up_category(nodule: Nodule, status: str, exam: Exam) -> tuple[str, str]:
    """Return the category for the size of `nodule`, and a description of its table row.

    `status` is baseline, new or growing; for a part-solid nodule, growing refers to its core.
    """
    if exam.size_by == "volume":
        unit = "mm³"
        limits = _VOLUME_MM3_BY_DIAMETER_MM
        total = round_half_up(nodule.volume_mm3)
        core = round_half_up(nodule.core_mm3)
    else:
        unit = "mm"
        limits = {diameter_mm: diameter_mm for diameter_mm in _VOLUME_MM3_BY_DIAMETER_MM}
        total = round_half_up(nodule.mean_diameter_mm, 1)
        core = round_half_up(nodule.core_mm, 1)
    lymph_node_limit = limits[LYMPH_NODE_LIMIT_MM]
    if nodule.has_lymph_node_morphology and status != "growing" and total < lymph_node_limit:
        return "2", f"juxtapleural, {status}, under {lymph_node_limit} {unit}"
    rows = [
        _SizeRow(category, limits[total_mm], limits[core_mm])
        for category, total_mm, core_mm in _SIZE_ROWS[nodule.type, status]
    ]
    index = next(i for i, row in enumerate(rows) if total >= row.min_total and core >= row.min_core)
    row = rows[index]
    higher = rows[index - 1] if index else _SizeRow("", 0, 0)
    total_limit = 0 if higher.min_core else higher.min_total
    parts = [format_field_value(nodule.type), status]
    if row.min_total or total_limit:
        parts.append(f"{total:g} {unit} ({_describe_band(row.min_total, total_limit)})")
    if row.min_core or higher.min_core:
        parts.append(
            f"solid part {core:g} {unit} ({_describe_band(row.min_core, higher.min_core)})"
        )
    return row.category, ", ".join(parts)


def _describe_band(minimum: int, limit: int) -> str:
    """Describe the range from `minimum` to under `limit`, where 0 means unbounded."""
    if not limit:
        return f"{minimum} or more"
    return f"{minimum} to under {limit}" if minimum else f"under {limit}"
