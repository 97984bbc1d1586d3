"""Evaluation of directories of masks against a directory of reference masks."""

import logging
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from napari_lungai.core.errors import NotFoundError
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.io.tables.nodule_metadata import (
    NoduleMetadata,
    find_nodule_metadata,
    read_nodule_metadata,
)
from napari_lungai.io.tables.table import write_table
from napari_lungai.io.volumes.mask_files import check_same_geometry, find_mask_files, read_masks
from napari_lungai.stats.segmentation.overlap import OverlapMetrics, compute_overlap_metrics
from napari_lungai.stats.segmentation.summary import (
    GroupMetrics,
    PairedTest,
    ReferenceNodules,
    run_paired_tests,
    summarize_overlaps,
)

logger = logging.getLogger(__name__)


class NoduleKey(NamedTuple):
    """Identifies a reference nodule by its file and its label in that file."""

    file_name: str
    label: int


@dataclass(frozen=True)
class SegmentationEvaluation:
    """Each system's overlap with each reference nodule. The first is tested against the rest."""

    nodule_keys: Sequence[NoduleKey]
    nodules: ReferenceNodules
    overlaps_by_system: Mapping[str, Sequence[OverlapMetrics]]
    files_only_in_masks: Sequence[str]
    files_only_in_reference: Sequence[str]
    empty_reference_files: Sequence[str]
    """The paired references that are empty, or on which no two readers agree."""

    @cached_property
    def metrics(self) -> dict[str, dict[str, GroupMetrics]]:
        """The summary by system, then by nodule group."""
        return {
            system: summarize_overlaps(self.nodules, overlaps)
            for system, overlaps in self.overlaps_by_system.items()
        }

    @cached_property
    def paired_tests(self) -> list[PairedTest]:
        (_, first_overlaps), *other_systems = self.overlaps_by_system.items()
        return run_paired_tests(self.nodules, first_overlaps, dict(other_systems))

    def to_json(self) -> dict[str, Any]:
        """Return the output of `lungai evaluate segmentation --json`."""
        return {
            "systems": {
                system: {name: group.to_json() for name, group in groups.items()}
                for system, groups in self.metrics.items()
            },
            "tests": [test.to_json() for test in self.paired_tests],
            "unpaired": {
                "masks": self.files_only_in_masks,
                "reference": self.files_only_in_reference,
            },
            "without_nodule": self.empty_reference_files,
        }

    def write_csv(self, path: Path) -> None:
        """Write one row for each system and nodule. An undefined metric is an empty cell."""
        rows = []
        for system, overlaps in self.overlaps_by_system.items():
            for key, overlap in zip(self.nodule_keys, overlaps, strict=True):
                row: dict[str, object] = {
                    "masks": system,
                    "seriesuid": key.file_name,
                    "label": key.label,
                }
                for column, value in overlap.to_columns().items():
                    row[column] = "" if math.isnan(value) else round(value, 4)
                rows.append(row)
        write_table(path, list(rows[0]), (list(row.values()) for row in rows))


def evaluate_mask_directories(
    mask_directories: Sequence[Path],
    reference_directory: Path,
    metadata_path: Path | None = None,
    reader_bits: bool = False,
    progress: Progress = NO_PROGRESS,
) -> SegmentationEvaluation:
    """Evaluate each system on the files that the first system and the reference both have.

    Args:
        mask_directories: One directory for each system.
        reference_directory: The reference masks, under the same file names.
        metadata_path: A table with the nodules' types, diameters and scans.
        reader_bits: Whether bits 0 to 3 of the reference are readers, of whom two must agree.
        progress: Receives the fraction of files that are done.
    """
    reference_paths = find_mask_files(reference_directory)
    metadata = read_nodule_metadata(metadata_path) if metadata_path else None
    paths_by_system = {str(directory): find_mask_files(directory) for directory in mask_directories}
    first_paths = paths_by_system[str(mask_directories[0])]
    file_names = [name for name in first_paths if name in reference_paths]
    for system, paths in paths_by_system.items():
        _check_has_names(system, paths, file_names)
    if metadata is not None:
        _check_has_names(str(metadata_path), metadata, file_names)
    logger.debug("Evaluating %d systems on %d files", len(paths_by_system), len(file_names))

    keys = []
    scan_names = []
    diameters_mm = []
    nodule_types = []
    overlaps: dict[str, list[OverlapMetrics]] = {system: [] for system in paths_by_system}
    for index, name in enumerate(file_names):
        progress("Scoring", index / len(file_names))
        reference_masks, reference_geometry = read_masks(reference_paths[name], reader_bits)
        for system, paths in paths_by_system.items():
            masks, geometry = read_masks(paths[name])
            check_same_geometry(paths[name], geometry, reference_geometry)
            overlaps[system] += [
                compute_overlap_metrics(mask, masks.values()) for mask in reference_masks.values()
            ]
        for label, mask in reference_masks.items():
            row = NoduleMetadata()
            if metadata:
                row = find_nodule_metadata(metadata, name, label, reference_masks)
            keys.append(NoduleKey(name, label))
            scan_names.append(row.scan_uid or row.patient_id or name)
            diameters_mm.append(row.diameter_mm if row.diameter_mm > 0 else mask.diameter_mm)
            nodule_types.append(row.nodule_type)
    if not keys:
        raise NotFoundError(
            f"No nodule of {reference_directory} is in a file that {mask_directories[0]} has too; "
            "give the files of both directories the same names."
        )
    return SegmentationEvaluation(
        nodule_keys=keys,
        nodules=ReferenceNodules(scan_names, diameters_mm, nodule_types),
        overlaps_by_system=overlaps,
        files_only_in_masks=sorted(first_paths.keys() - reference_paths),
        files_only_in_reference=sorted(reference_paths.keys() - first_paths),
        empty_reference_files=sorted(set(file_names) - {key.file_name for key in keys}),
    )


def _check_has_names(source: str, available: Container[str], required: Sequence[str]) -> None:
    for name in required:
        if name not in available:
            raise NotFoundError(f"{source} lacks {name}, which the masks have; add it.")
