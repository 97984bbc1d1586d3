"""A study's nodules, each labelled by the readers' answer to one question."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median, multimode

from napari_lungai.core.errors import NotFoundError
from napari_lungai.reader_study.protocol import AnswerValue, StudyQuestion
from napari_lungai.reader_study.reference_standard import ReferenceLesion, ReferenceStandard
from napari_lungai.reader_study.study import ReaderStudy


@dataclass(frozen=True)
class ReaderLabeledNodule:
    """A reference nodule with the readers' consensus answer as its `label`."""

    name: str
    scan_path: Path
    patient_id: str
    center_lps_mm: tuple[float, ...]
    diameter_mm: float
    label: AnswerValue


def read_labeled_nodules(study_directory: Path, question_name: str) -> list[ReaderLabeledNodule]:
    """Return the study's nodules that have a consensus answer to `question_name`."""
    study = ReaderStudy.from_coordinator_directory(study_directory)
    questions = {
        question.name: question
        for question in study.protocol.get_questions("finding")
        if question.scale
    }
    if question_name not in questions:
        raise NotFoundError(
            f"The study asks no '{question_name}' of each finding; "
            f"choose one of its questions: {', '.join(questions) or 'it has none'}."
        )
    reference_standard = ReferenceStandard.from_study(study)
    nodules = []
    for case_name in reference_standard.lesions_by_case:
        for lesion in reference_standard.list_nodules(case_name):
            label = _compute_consensus_answer(lesion, questions[question_name])
            if label is not None:
                nodule = ReaderLabeledNodule(
                    name=f"{case_name}-{lesion.name}",
                    scan_path=study.get_scan_path(case_name),
                    patient_id=study.identities[case_name].patient,
                    center_lps_mm=tuple(lesion.center_lps_mm),
                    diameter_mm=lesion.diameter_mm,
                    label=label,
                )
                nodules.append(nodule)
    return nodules


def _compute_consensus_answer(
    lesion: ReferenceLesion, question: StudyQuestion
) -> AnswerValue | None:
    """Return the median number or the most common choice; None for a tie or no answer.

    A reader who answered in several arms counts once, with the last arm's answer.
    """
    answers_by_reader = {
        read.reader: mark.answers[question.name]
        for read, mark in lesion.accepted_marks
        if question.name in mark.answers
    }
    if question.range and answers_by_reader:
        return median(map(float, answers_by_reader.values()))
    modes = multimode(answers_by_reader.values())
    return modes[0] if len(modes) == 1 else None
