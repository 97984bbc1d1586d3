"""Write a rating dataset as an RJafroc workbook."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from napari_lungai.core.errors import UnsupportedInputError
from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.core.tables.ratings import RatedMark, RatingDataset, TruthLesion
from napari_lungai.io.ratings.dataset_building import LesionsByCase
from napari_lungai.io.ratings.rjafroc_ids import build_ids

MAX_EXCEL_ROWS = 1_048_576
UNMARKED_RATING = "-Inf"
"""RJafroc's value for the absence of a mark."""

_TP_HEADER = ("ReaderID", "ModalityID", "CaseID", "LesionID", "TP_Rating")
_FP_HEADER = ("ReaderID", "ModalityID", "CaseID", "FP_Rating")
_TRUTH_HEADER = ("CaseID", "LesionID", "Weight", "ReaderID", "ModalityID", "Paradigm", "CaseName")
_PARADIGM_COLUMN_INDEX = _TRUTH_HEADER.index("Paradigm")
_FACTORIAL_DESIGN = "FCTRL"

_SheetRows = list[list[object]]


@dataclass(frozen=True)
class _WorkbookIds:
    """RJafroc's ID for each name in a dataset. Lesions are keyed by (case, lesion name)."""

    arms: dict[str, str]
    readers: dict[str, str]
    cases: dict[str, int]
    lesions: dict[tuple[str, str], int]


def write_rjafroc(path: Path, dataset: RatingDataset) -> None:
    """Write a FROC workbook if `dataset` has marks, else a ROC workbook.

    RJafroc requires numeric case IDs, so the case names go into the extra column CaseName.
    """
    _check_complete(dataset)
    lesions_by_case = _group_lesions(dataset)
    ids = _assign_ids(dataset, lesions_by_case)
    truth_rows = _build_truth_rows(lesions_by_case, ids, is_roc=dataset.marks is None)
    marks = sorted(
        _list_marks(dataset, lesions_by_case),
        key=lambda mark: (mark.arm, mark.reader, ids.cases[mark.case], mark.rating),
    )
    sheets: dict[str, Sequence[Sequence[object]]] = {
        "TP": [_TP_HEADER, *_build_tp_rows(dataset, marks, ids)],
        "FP": [_FP_HEADER, *_build_fp_rows(dataset, marks, ids)],
        "TRUTH": [_TRUTH_HEADER, *truth_rows],
    }
    row_count = max(map(len, sheets.values()))
    if row_count > MAX_EXCEL_ROWS:
        raise UnsupportedInputError(
            f"The ratings need {row_count:,} rows, above Excel's limit of {MAX_EXCEL_ROWS:,}; "
            "write tidy CSV instead."
        )
    # openpyxl streams rows to temporary files, so building the workbook can also fill a disk.
    with write_atomically(path) as partial_path:
        _save_workbook(partial_path, sheets)


def _check_complete(dataset: RatingDataset) -> None:
    readings = dataset.readings
    if dataset.marks is None:
        readings = [reading for reading in readings if reading.rating is not None]
    planned_count = len(dataset.arms) * len(dataset.readers) * len(dataset.cases)
    if missing_count := planned_count - len(readings):
        raise UnsupportedInputError(
            f"RJafroc's layout cannot say that {missing_count:,} of the readings are missing; "
            "finish them, or write tidy CSV or iMRMC."
        )


def _group_lesions(dataset: RatingDataset) -> LesionsByCase:
    """Return the lesions of each diseased case. A ROC study keeps only the first."""
    lesions_by_case: dict[str, list[TruthLesion]] = {}
    for lesion in dataset.lesions:
        lesions = lesions_by_case.setdefault(lesion.case, [])
        if dataset.marks is not None or not lesions:
            lesions.append(lesion)
    return lesions_by_case


def _assign_ids(dataset: RatingDataset, lesions_by_case: LesionsByCase) -> _WorkbookIds:
    # RJafroc expects ascending case IDs, with the normal cases first.
    ordered_cases = sorted(dataset.cases, key=lambda case: case in lesions_by_case)
    return _WorkbookIds(
        arms=build_ids(dataset.arms),
        readers=build_ids(dataset.readers),
        cases={case: number for number, case in enumerate(ordered_cases, start=1)},
        lesions={
            (lesion.case, lesion.name): number
            for lesions in lesions_by_case.values()
            for number, lesion in enumerate(lesions, start=1)
        },
    )


def _list_marks(dataset: RatingDataset, lesions_by_case: LesionsByCase) -> Sequence[RatedMark]:
    """Return the dataset's marks, or for a ROC study one mark for each case rating."""
    if dataset.marks is not None:
        return dataset.marks
    lesion_by_case = {case: lesions[0].name for case, lesions in lesions_by_case.items()}
    return [
        RatedMark(
            reading.arm,
            reading.reader,
            reading.case,
            lesion_by_case.get(reading.case),
            reading.rating,
        )
        for reading in dataset.readings
        if reading.rating is not None
    ]


def _build_truth_rows(
    lesions_by_case: LesionsByCase, ids: _WorkbookIds, is_roc: bool
) -> _SheetRows:
    reader_list = ",".join(ids.readers.values())
    arm_list = ",".join(ids.arms.values())
    rows: _SheetRows = []
    for case, case_id in ids.cases.items():
        lesions = lesions_by_case.get(case, [])
        if not lesions:
            rows.append([case_id, 0, 0, reader_list, arm_list, None, case])
        total_weight = sum(lesion.weight for lesion in lesions)
        for lesion in lesions:
            lesion_id = ids.lesions[case, lesion.name]
            weight = lesion.weight / total_weight
            rows.append([case_id, lesion_id, weight, reader_list, arm_list, None, case])
    if len(rows) < 2:
        raise UnsupportedInputError(
            "RJafroc's layout needs two cases or lesions; write tidy CSV instead."
        )
    rows[0][_PARADIGM_COLUMN_INDEX] = "ROC" if is_roc else "FROC"
    rows[1][_PARADIGM_COLUMN_INDEX] = _FACTORIAL_DESIGN
    return rows


def _build_fp_rows(dataset: RatingDataset, marks: list[RatedMark], ids: _WorkbookIds) -> _SheetRows:
    false_marks = [mark for mark in marks if mark.lesion is None]
    rows: _SheetRows = []
    if dataset.marks is not None:
        # RJafroc takes its labels from the FP sheet, and fails on an empty sheet. The placeholders
        # come first, because readxl infers a column's type from its first 1,000 rows.
        marked_pairs = {(mark.arm, mark.reader) for mark in false_marks}
        for arm, reader in product(ids.arms, ids.readers):
            if (arm, reader) not in marked_pairs:
                rows.append([ids.readers[reader], ids.arms[arm], 1, UNMARKED_RATING])
    for mark in false_marks:
        rows.append(
            [ids.readers[mark.reader], ids.arms[mark.arm], ids.cases[mark.case], mark.rating]
        )
    return rows


def _build_tp_rows(dataset: RatingDataset, marks: list[RatedMark], ids: _WorkbookIds) -> _SheetRows:
    """Return one row for each marked lesion. `marks` ascend by rating, so the highest is kept."""
    ratings: dict[tuple[str, str, int, int], object] = {}
    for mark in marks:
        if mark.lesion is not None:
            lesion_id = ids.lesions[mark.case, mark.lesion]
            key = ids.readers[mark.reader], ids.arms[mark.arm], ids.cases[mark.case], lesion_id
            ratings[key] = mark.rating
    if not ratings and dataset.marks is not None and dataset.lesions:
        # RJafroc fails on an empty sheet.
        case_id = ids.cases[dataset.lesions[0].case]
        key = ids.readers[dataset.readers[0]], ids.arms[dataset.arms[0]], case_id, 1
        ratings[key] = UNMARKED_RATING
    return [[*key, rating] for key, rating in ratings.items()]


def _save_workbook(path: Path, sheets: Mapping[str, Sequence[Sequence[object]]]) -> None:
    from openpyxl import Workbook

    workbook = Workbook(write_only=True)
    try:
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append([_to_cell(sheet, value) for value in row])
        workbook.save(path)
    except Exception:
        # An unclosed sheet retries the write when it is garbage-collected, and prints a traceback.
        for sheet in workbook.worksheets:
            with suppress(Exception):
                sheet.close()
        raise


def _to_cell(sheet: Any, value: object) -> object:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if not isinstance(value, str):
        return value
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
    cell.data_type = "s"  # otherwise text that starts with = becomes a formula
    return cell
