"""A batch's output directory: naming, reusing and archiving results, and listing refusals."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_lungai.core.errors import Refusal
from napari_lungai.core.filesystem.atomic_write import remove_orphaned_partials, sync_directory
from napari_lungai.io.analysis_results import (
    FINDINGS_FILE,
    MARKS_FILE,
    MASKS_FILE,
    SerializedResult,
    get_fingerprint_and_recipe,
    read_stored_record,
    write_serialized_result,
)
from napari_lungai.io.tables.table import read_table, write_table
from napari_lungai.io.volumes.volume_files import is_gzip_complete
from napari_lungai.pipeline.batch.job import CachedResult, hash_values

REFUSED_FILE_NAME = "refused.csv"
OUTDATED_DIRECTORY_NAME = ".outdated"
_REFUSED_COLUMNS = ("input", "cause")


@dataclass(frozen=True)
class BatchResult:
    """Where the result of one scan is stored."""

    directory: Path
    record: dict[str, Any] | None
    """The contents of findings.json, or None if an earlier result was reused."""
    recipe_hash: str
    outdated_directory: Path | None = None
    """Where an earlier result with another fingerprint or recipe was archived."""


@dataclass(frozen=True)
class BatchResultStore:
    """The output directory of a batch. Only the coordinating process writes to it."""

    directory: Path

    def has_results(self) -> bool:
        """Return whether the directory holds any current or archived result."""
        has_archive = (self.directory / OUTDATED_DIRECTORY_NAME).is_dir()
        return has_archive or any(self.directory.glob(f"*/{FINDINGS_FILE}"))

    def remove_partial_files(self) -> None:
        """Delete the partial files that killed runs left behind."""
        for directory in (self.directory, *self.directory.glob("*/")):
            remove_orphaned_partials(directory)

    def read_cached_results(self) -> dict[str, CachedResult]:
        """Return the complete results, keyed by each `compute_path_hashes` of their input."""
        results_by_path_hash: dict[str, CachedResult] = {}
        for masks_path in self.directory.glob(f"*/{MASKS_FILE}"):
            record = read_stored_record(masks_path.parent)
            if record is None or "run" not in record:
                continue
            cached_result = CachedResult.from_record(record)
            if cached_result.directory_name != masks_path.parent.name:
                continue  # a renamed directory is the user's own copy
            # Version 0.1.0 stored truncated masks when the temporary directory was full.
            if is_gzip_complete(masks_path, math.prod(record["scan"]["size"])):
                results_by_path_hash |= dict.fromkeys(record["run"]["paths"], cached_result)
        return results_by_path_hash

    def store_result(
        self, result: SerializedResult, previous: CachedResult | None, require_unique_name: bool
    ) -> BatchResult | Refusal:
        """Write `result`, archiving any different result that it replaces.

        Args:
            result: The new result.
            previous: The stored result of the same input path, if any.
            require_unique_name: If another scan has the same name, return a `Refusal` instead of
                appending the fingerprint to the directory name.
        """
        directory = self.directory / result.scan_name
        if previous and previous.scan_name == result.scan_name:
            directory = self.directory / previous.directory_name
        elif _contains_other_scan(directory, result.fingerprint):
            if require_unique_name:
                return Refusal(
                    f"Another scan is also named {result.scan_name}, so the points could belong "
                    "to either; rename one of them."
                )
            directory = self.directory / f"{result.scan_name}-{result.fingerprint[:12]}"

        outdated_directory = None
        old_record = read_stored_record(directory)
        new_identity = get_fingerprint_and_recipe(result.record)
        if old_record and get_fingerprint_and_recipe(old_record) != new_identity:
            outdated_directory = self._archive_result(directory, old_record)
        try:
            write_serialized_result(directory, result)
        except OSError:
            if outdated_directory:
                _move_result(outdated_directory, directory)
            raise
        recipe_hash = result.record["run"]["recipe"]
        return BatchResult(directory, result.record, recipe_hash, outdated_directory)

    def archive_cached_result(self, cached_result: CachedResult) -> bool:
        """Archive `cached_result`. Return False if this run has already replaced or moved it."""
        directory = self.directory / cached_result.directory_name
        record = read_stored_record(directory)
        if record is None or record["run"]["files"] != cached_result.file_stamp:
            return False
        self._archive_result(directory, record)
        return True

    def back_up_marks(self) -> Path | None:
        """Rename an existing marks.csv, and return its new path."""
        path = self.directory / MARKS_FILE
        if not path.exists():
            return None
        return path.replace(path.with_stem(f"marks-before-{hash_values(path.read_bytes())[:8]}"))

    def read_refusals(self) -> dict[str, str]:
        """Return the messages in refused.csv, by input path."""
        path = self.directory / REFUSED_FILE_NAME
        if not path.is_file():
            return {}
        table = read_table(path, _REFUSED_COLUMNS)
        return dict(zip(table.get_texts("input"), table.get_texts("cause"), strict=True))

    def write_refusals(self, refusals: dict[str, str]) -> None:
        """Write refused.csv, or delete it if `refusals` is empty."""
        path = self.directory / REFUSED_FILE_NAME
        if refusals:
            self.directory.mkdir(parents=True, exist_ok=True)
            write_table(path, _REFUSED_COLUMNS, refusals.items())
        elif self.directory.is_dir():
            path.unlink(missing_ok=True)

    def _archive_result(self, directory: Path, record: dict[str, Any]) -> Path:
        suffix = hash_values(*get_fingerprint_and_recipe(record))[:12]
        outdated_directory = self.directory / OUTDATED_DIRECTORY_NAME / f"{directory.name}-{suffix}"
        _move_result(directory, outdated_directory)
        return outdated_directory


def _contains_other_scan(directory: Path, fingerprint: str) -> bool:
    record = read_stored_record(directory)
    return record is not None and record["scan"]["fingerprint"] != fingerprint


def _move_result(source_directory: Path, target_directory: Path) -> None:
    target_directory.mkdir(parents=True, exist_ok=True)
    for name in (MASKS_FILE, FINDINGS_FILE):
        if (source_directory / name).exists():
            (source_directory / name).replace(target_directory / name)
    sync_directory(target_directory)
    sync_directory(source_directory)
