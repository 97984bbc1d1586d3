"""LUNA16's rules for which marks are hits, false positives, or neither."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.tables.identifiers import normalize_scan_name
from napari_lungai.core.tables.mark_table import MAX_MARKS_PER_SCAN, MarkTable


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Rows of a table, each with its scan's index in the scan list, and a score."""

    row_indices: NDArray[np.intp]
    scan_indices: NDArray[np.intp]
    scores: FloatArray

    @classmethod
    def concatenate(cls, parts: Sequence["ScoredRows"]) -> "ScoredRows":
        return cls(
            np.concatenate([part.row_indices for part in parts]),
            np.concatenate([part.scan_indices for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )

    def select_rows(self, row_mask: NDArray[np.bool_]) -> "ScoredRows":
        return ScoredRows(
            self.row_indices[row_mask], self.scan_indices[row_mask], self.scores[row_mask]
        )


@dataclass(frozen=True, eq=False)
class DetectionMatches:
    """The result of matching marks to a reference. `counts` has LUNA16's tallies by JSON key."""

    nodules: ScoredRows
    """The reference's rows with their best mark's score; minus infinity for a miss."""
    false_positives: ScoredRows
    scan_count: int
    counts: dict[str, int]

    def find_score_threshold(self, fp_per_scan: float) -> float:
        """Return the lowest score above which there are at most `fp_per_scan` false positives."""
        descending_scores = np.sort(self.false_positives.scores)[::-1]
        allowed_count = int(fp_per_scan * self.scan_count)
        return (
            float(descending_scores[allowed_count])
            if allowed_count < len(descending_scores)
            else -np.inf
        )

    def find_hits(self, fp_per_scan: float) -> NDArray[np.bool_]:
        """Return whether each nodule is detected at the operating point `fp_per_scan`."""
        return self.nodules.scores > self.find_score_threshold(fp_per_scan)


def match_marks(
    marks: MarkTable,
    reference: MarkTable,
    excluded: MarkTable,
    scan_names: Sequence[str],
    max_marks_per_scan: int | None = MAX_MARKS_PER_SCAN,
) -> DetectionMatches:
    """Classify the marks of the scans in `scan_names` as hits, false positives or ignored.

    A mark within a reference nodule's radius is a hit, and only the highest one counts. Any other
    mark is a false positive unless it is within an `excluded` finding. Only a scan's
    `max_marks_per_scan` highest marks are used, less those that tie with a dropped one.
    """
    check_scan_name_spelling(
        scan_names, {*marks.scan_names, *reference.scan_names, *excluded.scan_names}
    )
    nodules_by_scan = []
    false_positives_by_scan = []
    used_count = 0
    ignored_count = 0
    duplicate_count = 0
    capped_scan_count = 0
    for scan_index, scan_name in enumerate(scan_names):
        rows = marks.get_row_indices(scan_name)
        if max_marks_per_scan and len(rows) > max_marks_per_scan:
            capped_scan_count += 1
            highest_dropped_score = np.sort(marks.values[rows])[-max_marks_per_scan - 1]
            rows = rows[marks.values[rows] > highest_dropped_score]
        centers = marks.centers_lps_mm[rows]
        scores = marks.values[rows]
        hits = _compute_hit_matrix(centers, reference, scan_name)
        best_scores = np.where(hits, scores[:, None], -np.inf).max(0, initial=-np.inf)
        nodule_rows = reference.get_row_indices(scan_name)
        nodules_by_scan.append(
            ScoredRows(nodule_rows, np.full(len(nodule_rows), scan_index), best_scores)
        )
        is_unmatched = np.asarray(~hits.any(1))
        is_excluded = _compute_hit_matrix(centers, excluded, scan_name).any(1)
        scan_marks = ScoredRows(rows, np.full(len(rows), scan_index), scores)
        false_positives_by_scan.append(scan_marks.select_rows(is_unmatched & ~is_excluded))
        used_count += len(rows)
        ignored_count += int((is_unmatched & is_excluded).sum())
        duplicate_count += int(hits.sum() - hits.any(0).sum())
    nodules = ScoredRows.concatenate(nodules_by_scan)
    false_positives = ScoredRows.concatenate(false_positives_by_scan)
    if not len(nodules.row_indices):
        raise Refusal("No reference nodule is on a listed scan; check that the names match.")
    if marks.scan_names and not used_count and not capped_scan_count:
        raise Refusal("No mark is on a listed scan; check that the names match.")
    detected_count = int(np.isfinite(nodules.scores).sum())
    counts = {
        "marks_in_file": len(marks.scan_names),
        "scans_over_cap": capped_scan_count,
        "scans": len(scan_names),
        "nodules": len(nodules.row_indices),
        "true_positives": detected_count,
        "false_positives": len(false_positives.row_indices),
        "false_negatives": len(nodules.row_indices) - detected_count,
        "marks_after_cap": used_count,
        "ignored_on_excluded": ignored_count,
        "ignored_double_detections": duplicate_count,
    }
    return DetectionMatches(nodules, false_positives, len(scan_names), counts)


def iter_input_warnings(
    marks: MarkTable, excluded: MarkTable, scan_names: Sequence[str]
) -> Iterator[str]:
    """Yield warnings for input that LUNA16 allows, but that suggests a failed run or a mix-up."""
    if unmarked_names := sorted(set(scan_names).difference(marks.scan_names)):
        yield (
            f"Listed scans with no mark, whose nodules count as missed: {len(unmarked_names):,} of "
            f"{len(scan_names):,}, such as {unmarked_names[0]}."
        )
    if excluded.scan_names and set(scan_names).isdisjoint(excluded.scan_names):
        yield "None of the excluded findings is on a listed scan."


def check_scan_name_spelling(listed_names: Sequence[str], table_names: set[str]) -> None:
    """Raise `Refusal` if a table's name is another spelling of one of `listed_names`.

    LUNA16's script silently drops a scan when a spreadsheet has turned 010 into 10.
    """
    by_name = {normalize_scan_name(name): name for name in listed_names}
    by_basename = {normalize_scan_name(PureWindowsPath(name).name): name for name in listed_names}
    by_either = by_basename | by_name
    for name in sorted(table_names.difference(listed_names)):
        # Two paths with the same basename are different scans, so at most one side is shortened.
        basename = normalize_scan_name(PureWindowsPath(name).name)
        if similar := by_name.get(basename) or by_either.get(normalize_scan_name(name)):
            raise Refusal(
                f"The scan list has {similar} where a table has {name}; spell them alike."
            )


def _compute_hit_matrix(
    centers_lps_mm: FloatArray, findings: MarkTable, scan_name: str
) -> NDArray[np.bool_]:
    """Return whether a mark is strictly within a finding's radius, shape (marks, findings)."""
    rows = findings.get_row_indices(scan_name)
    squared_distances = np.square(centers_lps_mm[:, None] - findings.centers_lps_mm[rows]).sum(-1)
    return np.asarray(squared_distances < np.square(findings.diameters_mm[rows] / 2))
