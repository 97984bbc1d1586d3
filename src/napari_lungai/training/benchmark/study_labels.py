"""A reader study's consensus nodules as a benchmark's labels."""

from pathlib import Path

from napari_lungai.core.errors import InvalidArgumentError, Refusal
from napari_lungai.core.geometry import to_tuple
from napari_lungai.io.tables.malignancy_labels import (
    MALIGNANCY_BY_LABEL_TEXT,
    MalignancyLabel,
    binarize_malignancy_rating,
)
from napari_lungai.io.tables.table import normalize_category
from napari_lungai.io.volumes.volume_files import get_volume_name
from napari_lungai.reader_study.analysis.nodule_labels import read_labeled_nodules
from napari_lungai.reader_study.study import ReaderStudy


def read_study_labels(
    study_directory: Path, question_name: str
) -> tuple[list[MalignancyLabel], dict[str, Path]]:
    """Return the sorted nodules that `question_name` labels, and the scan paths by scan name."""
    answered_nodules = read_labeled_nodules(study_directory, question_name)
    _check_question(study_directory, question_name)
    labels = []
    scan_paths = {}
    for nodule in answered_nodules:
        scan_name = get_volume_name(nodule.scan_path)
        scan_paths[scan_name] = nodule.scan_path
        is_malignant: bool | None
        if isinstance(nodule.label, str):
            is_malignant = MALIGNANCY_BY_LABEL_TEXT[normalize_category(nodule.label)]
        else:
            is_malignant = binarize_malignancy_rating(nodule.label)
        if is_malignant is not None:
            center_lps_mm = to_tuple(nodule.center_lps_mm)
            labels.append(
                MalignancyLabel(nodule.patient_id, scan_name, center_lps_mm, is_malignant)
            )
    if not labels:
        raise Refusal(
            f"No nodule has a label from '{question_name}' yet; finish or merge the readings."
        )
    return sorted(labels), scan_paths


def _check_question(study_directory: Path, question_name: str) -> None:
    """Refuse a question whose answers cannot be converted to benign and malignant."""
    protocol = ReaderStudy.from_coordinator_directory(study_directory).protocol
    questions = {question.name: question for question in protocol.get_questions("finding")}
    question = questions[question_name]
    if question.range:
        is_convertible = question.range == (1, 5)
    else:
        choices = set(map(normalize_category, question.choices))
        is_convertible = choices <= set(MALIGNANCY_BY_LABEL_TEXT)
    if not is_convertible:
        raise InvalidArgumentError(
            f"The answers to '{question_name}' are not malignancy labels; give --question one with "
            "a range of 1 to 5, or with choices such as benign and malignant."
        )
