"""A reference standard that comes from outside the study, in LUNA16's tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from napari_lungai.core.errors import InvalidFileError
from napari_lungai.core.tables.identifiers import normalize_scan_name
from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.io.tables.luna16 import read_nodules, write_nodules
from napari_lungai.reader_study.protocol import ReferenceRule
from napari_lungai.reader_study.study import CaseIdentity
from napari_lungai.stats.detection.matching import check_scan_name_spelling

_REFERENCE_FILES = ("reference.csv", "excluded.csv")


@dataclass(frozen=True)
class ExternalReference:
    """The reference nodules, and the findings that count as neither true nor false positives."""

    nodules: MarkTable
    excluded: MarkTable

    @classmethod
    def from_rule(cls, rule: ReferenceRule, base_directory: Path) -> "ExternalReference | None":
        """Read the tables that `rule` names, relative to `base_directory`; None for a vote."""
        if rule.reference is None:
            return None
        excluded = MarkTable.create_empty()
        if rule.excluded:
            excluded = read_nodules(base_directory / rule.excluded)
        return cls(read_nodules(base_directory / rule.reference), excluded)

    @classmethod
    def from_directory(cls, directory: Path) -> "ExternalReference":
        """Read the tables that `write_tables` put in a study directory."""
        return cls(*(read_nodules(directory / name) for name in _REFERENCE_FILES))

    @property
    def scan_names(self) -> set[str]:
        return {*self.nodules.scan_names, *self.excluded.scan_names}

    def write_tables(self, directory: Path) -> None:
        for name, table in zip(_REFERENCE_FILES, (self.nodules, self.excluded), strict=True):
            write_nodules(directory / name, table)

    def map_to_cases(self, identities: Iterable[CaseIdentity]) -> "ExternalReference":
        """Return the rows of the study's scans, keyed by case name.

        The tables may name all scans either by `seriesuid` or by case name.
        """
        identities = list(identities)
        listed_names = self.scan_names
        for name, count in Counter(row.seriesuid for row in identities).items():
            if count > 1 and name in listed_names:
                raise InvalidFileError(f"Two scans are named {name} in the reference; rename one.")
        case_by_scan_name = {row.seriesuid: row.case for row in identities}
        if listed_names.isdisjoint(case_by_scan_name):
            case_by_scan_name = {row.case: row.case for row in identities}
        check_scan_name_spelling(list(case_by_scan_name), listed_names)
        if case_by_scan_name.keys().isdisjoint(self.nodules.scan_names):
            raise InvalidFileError(
                "No nodule of the reference is on a scan of the study; its seriesuid column "
                f"needs names such as {identities[0].seriesuid}."
            )
        _check_aliases(identities, listed_names.difference(case_by_scan_name), listed_names)
        return ExternalReference(
            *(_rename_scans(table, case_by_scan_name) for table in (self.nodules, self.excluded))
        )


def _check_aliases(
    identities: list[CaseIdentity], unmatched_names: set[str], all_names: set[str]
) -> None:
    """Raise `Refusal` if a row names a scan by its directory or case name and would be dropped."""
    rows_by_alias: dict[str, list[CaseIdentity]] = defaultdict(list)
    for row in identities:
        aliases = (row.case, row.seriesuid, *PureWindowsPath(row.source_path).parts)
        for alias in set(map(normalize_scan_name, aliases)):
            rows_by_alias[alias].append(row)
    for name in sorted(unmatched_names):
        rows = rows_by_alias.get(normalize_scan_name(name), [])
        if len(rows) == 1 and rows[0].seriesuid not in all_names:
            raise InvalidFileError(
                f"The reference has rows for {name}, but the seriesuid of that scan "
                f"is {rows[0].seriesuid}; use that name."
            )


def _rename_scans(table: MarkTable, case_by_scan_name: dict[str, str]) -> MarkTable:
    rows = zip(table.scan_names, table.centers_lps_mm, table.values, strict=True)
    return MarkTable.from_rows(
        [
            (case_by_scan_name[scan], center_lps_mm, diameter_mm)
            for scan, center_lps_mm, diameter_mm in rows
            if scan in case_by_scan_name
        ]
    )
