"""The reference standard of a study: an external table or the readers' vote, then adjudication."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from napari_lungai.core.errors import InvalidArgumentError
from napari_lungai.io.toml_settings import validate_settings
from napari_lungai.reader_study.external_reference import ExternalReference
from napari_lungai.reader_study.lesions import (
    UNMEASURED_DIAMETER_MM,
    ReadAndMark,
    ReferenceClass,
    ReferenceLesion,
    apply_adjudications,
    find_lesion_at,
)
from napari_lungai.reader_study.locked_reads import LockedRead, load_locked_reads
from napari_lungai.reader_study.protocol import ReferenceRule
from napari_lungai.reader_study.reference_check import ReferenceCheckCase, check_reference_positions
from napari_lungai.reader_study.study import ReaderStudy
from napari_lungai.review.event_store import ReviewEvent
from napari_lungai.review.state import ReviewState
from napari_lungai.review.verdict import Verdict
from napari_lungai.stats.detection.consensus import cluster_marks, compute_majority_count

__all__ = ["ReferenceClass", "ReferenceLesion", "ReferenceStandard", "find_lesion_at"]

_SOURCE_FIELDS = ("votes", "reference", "excluded")
"""The fields of `ReferenceRule` that select the source. Overriding one resets the others."""


@dataclass(frozen=True, eq=False)
class ReferenceStandard:
    """The lesions of each case under `rule`, given the reads that are locked so far."""

    study: ReaderStudy
    rule: ReferenceRule
    external_reference: ExternalReference | None
    reads_by_case: dict[str, list[LockedRead]]

    @classmethod
    def from_study(cls, study: ReaderStudy, **rule_overrides: object) -> "ReferenceStandard":
        """Apply the protocol's `ReferenceRule`, with the `rule_overrides` that are not None."""
        overrides = {name: value for name, value in rule_overrides.items() if value is not None}
        rule_fields = study.protocol.truth.model_dump()
        if not overrides.keys().isdisjoint(_SOURCE_FIELDS):
            rule_fields |= dict.fromkeys(_SOURCE_FIELDS)
        rule = validate_settings(rule_fields | overrides, ReferenceRule, "The options")
        reader_count = len(study.protocol.readers)
        if rule.votes and rule.votes > reader_count:
            raise InvalidArgumentError(
                f"{rule.votes} votes cannot come from {reader_count} readers; require fewer."
            )
        reference = None
        if "reference" in overrides:
            reference = _load_reference_override(study, rule)
        elif rule.reference:
            reference = ExternalReference.from_directory(study.directory)
        return cls(study, rule, reference, load_locked_reads(study))

    @property
    def min_votes(self) -> int:
        """The number of readers who must accept a lesion to make it a nodule."""
        return self.rule.votes or compute_majority_count(len(self.study.protocol.readers))

    @cached_property
    def lesions_by_case(self) -> dict[str, list[ReferenceLesion]]:
        """The lesions by case name, omitting cases with too few readers for a vote."""
        rows_by_scan = self.study.adjudication_store.read_rows_by_scan()
        lesions_by_case = {}
        for case in self.study.scored_cases:
            if not self.external_reference and len(self.get_readers(case.name)) < self.min_votes:
                continue
            lesions = self._build_lesions(case.name)
            state = ReviewState(map(ReviewEvent.from_row, rows_by_scan.get(case.fingerprint, [])))
            apply_adjudications(lesions, state.reviewed_findings.values())
            for number, lesion in enumerate(lesions, 1):
                lesion.name = str(number)
            lesions_by_case[case.name] = lesions
        return lesions_by_case

    def get_readers(self, case_name: str) -> set[str]:
        """Return the readers who have locked a read of the case."""
        return {read.reader for read in self.reads_by_case[case_name]}

    def list_nodules(self, case_name: str) -> list[ReferenceLesion]:
        return [lesion for lesion in self.lesions_by_case[case_name] if lesion.is_nodule]

    def list_disputed_lesions(self, case_name: str) -> list[ReferenceLesion]:
        """Return the lesions accepted by only some readers, or against the external reference."""
        readers = self.get_readers(case_name)
        disputed = []
        for lesion in self.lesions_by_case.get(case_name, []):
            contradicts_reference = self.external_reference and lesion.is_false_positive
            is_contested = lesion.voters != readers or lesion.adjudication or contradicts_reference
            if lesion.voters and is_contested:
                disputed.append(lesion)
        return disputed

    def is_awaiting_votes(self, case_name: str) -> bool:
        """Return whether the outstanding readers could still make a lesion of the case a nodule."""
        if self.external_reference:
            return False
        outstanding_count = len(self.study.protocol.readers) - len(self.get_readers(case_name))
        return any(
            0 < self.min_votes - len(lesion.voters) <= outstanding_count
            for lesion in self.list_disputed_lesions(case_name)
            if not lesion.adjudication
        )

    def format_description(self) -> str:
        """Return the sentences that define the reference standard in reports and exports."""
        if self.external_reference:
            text = (
                "The truth is an outside reference, and a mark within a nodule's radius is a hit."
            )
        else:
            text = (
                f"A nodule is a finding of {self.rule.smallest_mm:g} mm or more that "
                f"{self.min_votes} or more of the {len(self.study.protocol.readers)} readers kept, "
                f"in any arm. Other findings that {self._min_exclusion_votes} or more marked are "
                "neither hits nor false. As the readers make their own truth, their figures are "
                "likely too good."
            )
        if self.rule != self.study.protocol.truth:
            text += " This is not the protocol's rule."
        adjudicated_count = sum(
            lesion.adjudication is not None
            for lesions in self.lesions_by_case.values()
            for lesion in lesions
        )
        if adjudicated_count:
            text += f" An adjudicator ruled on {adjudicated_count} of the findings."
        return text

    @property
    def _min_exclusion_votes(self) -> int:
        return min(self.rule.exclude_votes, self.min_votes)

    def _build_lesions(self, case_name: str) -> list[ReferenceLesion]:
        """Assign the unrejected marks to external lesions, and cluster the rest into new ones."""
        lesions = self._list_external_lesions(case_name)
        unassigned_marks = []
        read_indices = []
        for read_index, read in enumerate(self.reads_by_case[case_name]):
            for mark in read.marks:
                if mark.verdict is Verdict.REJECTED:
                    continue
                if lesion := find_lesion_at(lesions, mark.center_lps_mm):
                    lesion.marks.append(ReadAndMark(read, mark))
                else:
                    unassigned_marks.append(ReadAndMark(read, mark))
                    read_indices.append(read_index)
        return lesions + self._cluster_into_lesions(unassigned_marks, read_indices)

    def _cluster_into_lesions(
        self, marks: list[ReadAndMark], read_indices: list[int]
    ) -> list[ReferenceLesion]:
        """Return a lesion for each cluster of `marks`, ordered by z, y and x."""
        centers_lps_mm = np.reshape([item.mark.center_lps_mm for item in marks], (-1, 3))
        diameters_mm = np.array([item.mark.diameter_mm for item in marks])
        candidates = [
            self._build_voted_lesion([marks[index] for index in cluster])
            for cluster in cluster_marks(read_indices, centers_lps_mm, diameters_mm)
        ]
        nodules = [lesion for lesion in candidates if lesion.is_nodule]
        lesions = []
        for lesion in sorted(candidates, key=lambda lesion: lesion.center_lps_mm[::-1]):
            # A reader's second mark on a nodule is not a false positive.
            if not lesion.is_nodule and (nodule := find_lesion_at(nodules, lesion.center_lps_mm)):
                nodule.marks = lesion.marks + nodule.marks
            else:
                lesions.append(lesion)
        return lesions

    def _list_external_lesions(self, case_name: str) -> list[ReferenceLesion]:
        if self.external_reference is None:
            return []
        tables = {
            ReferenceClass.NODULE: self.external_reference.nodules,
            ReferenceClass.EXCLUDED: self.external_reference.excluded,
        }
        return [
            ReferenceLesion(
                table.centers_lps_mm[row].tolist(), float(table.values[row]), reference_class
            )
            for reference_class, table in tables.items()
            for row in table.get_row_indices(case_name)
        ]

    def _build_voted_lesion(self, marks: list[ReadAndMark]) -> ReferenceLesion:
        accepted = [item for item in marks if item.mark.verdict is Verdict.ACCEPTED]
        centers_lps_mm = [item.mark.center_lps_mm for item in accepted or marks]
        diameter_mm = UNMEASURED_DIAMETER_MM
        if accepted:
            diameter_mm = sum(item.mark.diameter_mm for item in accepted) / len(accepted)
        center_lps_mm = np.mean(centers_lps_mm, axis=0).tolist()
        lesion = ReferenceLesion(center_lps_mm, diameter_mm, ReferenceClass.FALSE_POSITIVE, marks)
        if self.external_reference is None:
            if len(lesion.voters) >= self.min_votes and diameter_mm >= self.rule.smallest_mm:
                lesion.reference_class = ReferenceClass.NODULE
            elif len({item.read.reader for item in marks}) >= self._min_exclusion_votes:
                lesion.reference_class = ReferenceClass.EXCLUDED
        return lesion


def _load_reference_override(study: ReaderStudy, rule: ReferenceRule) -> ExternalReference | None:
    """Read and validate the tables of `rule`, whose paths are relative to the working directory."""
    reference = ExternalReference.from_rule(rule, Path())
    if reference is None:
        return None
    reference = reference.map_to_cases(study.identities.values())
    cases = {
        name: ReferenceCheckCase(
            seriesuid=study.identities[name].seriesuid,
            geometry=study.cases[name].geometry,
            load_scan=partial(study.load_scan, name),
            cad_results=study.read_cad_results(name) if study.cases[name].has_cad_results else None,
        )
        for name in reference.scan_names
    }
    check_reference_positions(reference, cases)
    return reference
