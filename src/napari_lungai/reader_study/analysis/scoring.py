"""The scoring of a study's reads against its reference standard, for the MRMC statistics."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from napari_lungai.core.errors import Refusal
from napari_lungai.core.mask import Mask
from napari_lungai.core.tables import ratings
from napari_lungai.core.tables.ratings import CadMarkOutcome, MeasurementScale, RatingDataset
from napari_lungai.io.serialization import JsonRecord, deserialize_mask
from napari_lungai.reader_study.locked_reads import LockedMark, LockedRead, ReadKey
from napari_lungai.reader_study.merging import read_conflicts
from napari_lungai.reader_study.reference_standard import (
    ReferenceClass,
    ReferenceLesion,
    ReferenceStandard,
    find_lesion_at,
)
from napari_lungai.review.verdict import DUPLICATE_REASON, Verdict
from napari_lungai.stats.mrmc.analysis import MrmcAnalysis, analyze_ratings, format_name_list
from napari_lungai.stats.segmentation.mask_consensus import compute_dice_matrix

MEASUREMENT_SCALES: dict[str, MeasurementScale] = {
    "Diameter (mm)": "continuous",
    "Volume (mm³)": "continuous",
}
_ASSISTED_SEGMENTATION_NOTE = (
    "In every arm the networks outline what a reader clicks on, and readers may correct that, so "
    "agreement on outlines and sizes is not that of drawing by hand."
)


def analyze_study(
    reference_standard: ReferenceStandard,
    threshold: float | None = None,
    effect_size: float | None = None,
) -> MrmcAnalysis:
    """Run `analyze_ratings` on the study, and add the study's own warnings."""
    analysis = analyze_ratings(build_study_ratings(reference_standard), threshold, effect_size)
    results = analysis.results
    results["warnings"] = list_study_warnings(reference_standard) + results["warnings"]
    if list_cases_without_reference(reference_standard):
        results["complete"] = False
    return analysis


def list_cases_without_reference(reference_standard: ReferenceStandard) -> list[str]:
    """Return the names of the cases that too few readers have finished for a vote."""
    scored_cases = reference_standard.lesions_by_case
    return [name for name in reference_standard.reads_by_case if name not in scored_cases]


def list_study_warnings(reference_standard: ReferenceStandard) -> list[str]:
    """Return warnings on omitted cases, pending votes and conflicts, which ratings do not show."""
    warnings = []
    if omitted_cases := list_cases_without_reference(reference_standard):
        warnings.append(
            f"The study is unfinished: {len(omitted_cases)} of its "
            f"{len(reference_standard.reads_by_case)} cases ({format_name_list(omitted_cases)}) "
            f"are left out, because fewer than the {reference_standard.min_votes} readers of a "
            "vote have read them."
        )
    pending_cases = [
        name
        for name in reference_standard.lesions_by_case
        if reference_standard.is_awaiting_votes(name)
    ]
    if pending_cases:
        warnings.append(
            f"In {len(pending_cases)} of the cases ({format_name_list(pending_cases)}), a finding "
            "lacks the votes for a nodule that readers who have not finished could give it; "
            "merge theirs, or adjudicate."
        )
    conflicts = read_conflicts(reference_standard.study)
    if count := sum(not conflict.is_resolved for conflict in conflicts):
        warnings.append(
            f"Conflicts between copies of a reading are open ({count}); the study's own is used."
        )
    return warnings


def build_study_ratings(reference_standard: ReferenceStandard) -> RatingDataset:
    """Return the ratings of all cases that have a reference; raise `Refusal` if none has."""
    study = reference_standard.study
    protocol = study.protocol
    case_names = list(reference_standard.lesions_by_case)
    if not case_names:
        raise Refusal(
            f"No case has been finished by the {reference_standard.min_votes} readers that a vote "
            "needs; merge more readings, give an external reference, or require fewer votes."
        )
    scales = {question.name: question.scale for question in protocol.questions if question.scale}
    scales.pop(protocol.rating_question_name, None)  # it is the case rating
    collector = _RatingCollector(reference_standard)
    for case_name in case_names:
        collector.add_case(case_name)
    truth_lesions = [
        ratings.TruthLesion(case_name, lesion.name)
        for case_name in case_names
        for lesion in reference_standard.list_nodules(case_name)
    ]
    readings = collector.readings
    notes = [reference_standard.format_description()]
    # Imported readings have no times, and were not segmented with the networks' help.
    if any(read.seconds for reads in reference_standard.reads_by_case.values() for read in reads):
        notes.append(_ASSISTED_SEGMENTATION_NOTE)
    else:
        readings = [reading._replace(seconds=None) for reading in readings]
    return RatingDataset(
        protocol.read_names,
        protocol.readers,
        case_names,
        truth_lesions,
        readings,
        collector.marks,
        collector.cad_marks if study.scored_cases[0].has_cad_results else None,
        collector.cad_mark_verdicts,
        collector.answers,
        scales | MEASUREMENT_SCALES,
        collector.overlaps,
        notes,
    )


def match_marks_to_lesions(
    lesions: list[ReferenceLesion], reads: list[LockedRead]
) -> Iterator[tuple[LockedRead, LockedMark, ReferenceLesion | None]]:
    """Yield every mark of a case with its lesion. A rejected mark is matched by position."""
    lesions_by_mark_id = {id(mark): lesion for lesion in lesions for _, mark in lesion.marks}
    for read in reads:
        for mark in read.marks:
            assigned_lesion = lesions_by_mark_id.get(id(mark))
            yield read, mark, assigned_lesion or find_lesion_at(lesions, mark.center_lps_mm)


class _RatingCollector:
    """The tables of a `RatingDataset`, filled case by case."""

    def __init__(self, reference_standard: ReferenceStandard) -> None:
        self._reference_standard = reference_standard
        self._protocol = reference_standard.study.protocol
        self._scaled_questions = {
            question.name: question for question in self._protocol.questions if question.scale
        }
        self.readings: list[ratings.CaseReading] = []
        self.marks: list[ratings.RatedMark] = []
        self.cad_marks: list[ratings.RatedCadMark] = []
        self.cad_mark_verdicts: list[ratings.CadMarkVerdict] = []
        self.answers: list[ratings.QuestionAnswer] = []
        self.overlaps: list[ratings.ReaderOverlap] = []

    def add_case(self, case_name: str) -> None:
        lesions = self._reference_standard.lesions_by_case[case_name]
        reads = self._reference_standard.reads_by_case[case_name]
        for read in reads:
            answers = self._to_scale_values(read.answers)
            rating = answers.pop(self._protocol.rating_question_name, None)
            self.readings.append(ratings.CaseReading(*read.key, rating, read.seconds))
            for name, value in answers.items():
                self.answers.append(ratings.QuestionAnswer(name, *read.key, None, value))
        for read, mark, lesion in match_marks_to_lesions(lesions, reads):
            if not _is_excluded(lesion):
                self._add_mark(read, mark, _get_nodule_name(lesion))
        cad_mask_records = self._add_cad_marks(case_name, lesions)
        for nodule in self._reference_standard.list_nodules(case_name):
            marks = {read.key: mark for read, mark in nodule.accepted_marks}
            if marks:
                self._add_nodule_answers(nodule.name, marks)
                self._add_overlaps(marks, cad_mask_records.get(nodule.name))

    def _to_scale_values(self, answers: dict[str, Any]) -> dict[str, Any]:
        """Return the answers that have a scale, with ordered choices as ranks."""
        return {
            name: self._scaled_questions[name].to_scale_value(value)
            for name, value in answers.items()
            if name in self._scaled_questions
        }

    def _add_mark(self, read: LockedRead, mark: LockedMark, nodule_name: str | None) -> None:
        if mark.verdict is Verdict.ACCEPTED:
            confidence = mark.confidence if self._protocol.confidence else None
            self.marks.append(ratings.RatedMark(*read.key, nodule_name, confidence or 1))
        if read.is_aided and mark.origin != "reader" and mark.reason != DUPLICATE_REASON:
            outcome = _get_cad_mark_outcome(mark)
            self.cad_mark_verdicts.append(
                ratings.CadMarkVerdict(*read.key, nodule_name is not None, outcome)
            )

    def _add_cad_marks(
        self, case_name: str, lesions: list[ReferenceLesion]
    ) -> dict[str, JsonRecord]:
        """Add the model's marks, and return its first mask record of each nodule, by name."""
        study = self._reference_standard.study
        if not study.cases[case_name].has_cad_results:
            return {}
        mask_records: dict[str, JsonRecord] = {}
        for finding in study.read_cad_results(case_name)["findings"]:
            lesion = find_lesion_at(lesions, finding["center_lps_mm"])
            if _is_excluded(lesion):
                continue
            name = _get_nodule_name(lesion)
            self.cad_marks.append(
                ratings.RatedCadMark(case_name, name, finding["probability"], finding["shown"])
            )
            if name:
                mask_records.setdefault(name, finding["mask"])
        return mask_records

    def _add_nodule_answers(self, nodule_name: str, marks: dict[ReadKey, LockedMark]) -> None:
        for key, mark in marks.items():
            sizes = dict(zip(MEASUREMENT_SCALES, (mark.diameter_mm, mark.volume_mm3), strict=True))
            for name, value in (self._to_scale_values(mark.answers) | sizes).items():
                self.answers.append(ratings.QuestionAnswer(name, *key, nodule_name, value))

    def _add_overlaps(
        self, marks: dict[ReadKey, LockedMark], cad_mask_record: JsonRecord | None
    ) -> None:
        """Add each mask's mean Dice with the others of its arm, and its Dice with the model's."""
        records = [mark.mask_record for mark in marks.values()]
        if cad_mask_record:
            records.append(cad_mask_record)
        dice = compute_dice_matrix(_decode_masks(records))
        indices_by_arm = defaultdict(list)
        for index, key in enumerate(marks):
            indices_by_arm[key.arm].append(index)
        for index, key in enumerate(marks):
            arm_indices = indices_by_arm[key.arm]
            if other_count := len(arm_indices) - 1:
                dice_sum = float(dice[index, arm_indices].sum()) - 1  # without the diagonal
                mean_dice = dice_sum / other_count
                self.overlaps.append(ratings.ReaderOverlap("other readers", *key, mean_dice))
            if cad_mask_record:
                cad_dice = float(dice[index, -1])
                self.overlaps.append(ratings.ReaderOverlap("the model", *key, cad_dice))


def _is_excluded(lesion: ReferenceLesion | None) -> bool:
    return lesion is not None and lesion.reference_class is ReferenceClass.EXCLUDED


def _get_nodule_name(lesion: ReferenceLesion | None) -> str | None:
    return lesion.name if lesion and lesion.is_nodule else None


def _get_cad_mark_outcome(mark: LockedMark) -> CadMarkOutcome:
    if mark.verdict is Verdict.ACCEPTED:
        return "corrected" if mark.corrected and mark.origin == "model" else "accepted"
    return "rejected" if mark.verdict is Verdict.REJECTED else "undecided"


def _decode_masks(records: list[JsonRecord]) -> list[Mask]:
    """Decode each distinct record once, because readers often accept the same mask."""
    cache: dict[tuple[object, ...], Mask] = {}
    masks = []
    for record in records:
        key = (record["bits"], *record["grid"]["origin_lps_mm"], *record["grid"]["size_xyz"])
        if key not in cache:
            cache[key] = deserialize_mask(record)
        masks.append(cache[key])
    return masks
