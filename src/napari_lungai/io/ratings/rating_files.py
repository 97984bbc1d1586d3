"""Read ratings in any supported format, and write them as tidy CSV."""

import re
from collections import Counter
from itertools import product
from pathlib import Path

from napari_lungai.core.errors import InvalidArgumentError, InvalidFileError
from napari_lungai.core.tables.identifiers import normalize_category
from napari_lungai.core.tables.ratings import CaseReading, RatedCadMark, RatingDataset
from napari_lungai.io.ratings import imrmc, rjafroc, table_parsing
from napari_lungai.io.ratings.dataset_building import (
    build_dataset_from_marks,
    build_rating_dataset,
    get_reading_key,
)
from napari_lungai.io.tables.table import MAX_CHARACTERS, Table, read_lines, write_table
from napari_lungai.io.tables.workbook import is_workbook, open_sheets

READING_KEY_COLUMNS = ("modality", "reader", "case")
_MAX_LISTED_READERS = 20


def read_ratings(
    path: Path, truth_path: Path | None = None, readings_path: Path | None = None
) -> RatingDataset:
    """Read tidy CSV, an RJafroc workbook or an iMRMC file, detecting the format from the content.

    `truth_path` and `readings_path` apply only to a table of marks. They default to the sibling
    files whose names have "truth" and "readings" in place of "marks".
    """
    dataset = _read_exchange_format(path)
    if dataset is None:
        table = table_parsing.read_rating_table(path)
        table_parsing.require_columns(table, *READING_KEY_COLUMNS, "rating")
        if "lesion" in table.cells:
            truth_path = truth_path or _find_sibling_file(path, "truth")
            readings_path = readings_path or _find_sibling_file(path, "readings")
            return _read_marks(table, truth_path, readings_path)
        dataset = _read_case_ratings(table)
    if truth_path or readings_path:
        raise InvalidArgumentError(f"{path.name} holds its own truth and readings; give it alone.")
    return dataset


def assign_reader_as_model(dataset: RatingDataset, reader: str) -> RatingDataset:
    """Return `dataset` with the ratings of `reader` moved to `model_marks`."""
    reader_key = normalize_category(reader)
    matches = [name for name in dataset.readers if normalize_category(name) == reader_key]
    if not matches or len(dataset.readers) == 1:
        choices = ", ".join(dataset.readers[:_MAX_LISTED_READERS])
        raise InvalidArgumentError(
            f"The model must be one of several readers; choose from {choices}."
        )
    model_name = matches[0]
    marks_by_arm = _collect_model_marks(dataset, model_name)
    first_arm_marks, *other_arm_marks = map(Counter, marks_by_arm.values())
    if any(marks != first_arm_marks for marks in other_arm_marks):
        raise InvalidFileError(
            f"The model, reader {model_name}, differs between the arms; keep it in one arm."
        )
    readings = [reading for reading in dataset.readings if reading.reader != model_name]
    model_only_arms = set(marks_by_arm) - {reading.arm for reading in readings}
    return RatingDataset(
        arms=[arm for arm in dataset.arms if arm not in model_only_arms],
        readers=[name for name in dataset.readers if name != model_name],
        cases=dataset.cases,
        lesions=dataset.lesions,
        readings=readings,
        marks=dataset.marks and [mark for mark in dataset.marks if mark.reader != model_name],
        model_marks=list(first_arm_marks.elements()),
        notes=dataset.notes,
    )


def _collect_model_marks(dataset: RatingDataset, model_name: str) -> dict[str, list[RatedCadMark]]:
    """Return the marks of the reader `model_name` by arm, refusing an incomplete arm."""
    readings = [reading for reading in dataset.readings if reading.reader == model_name]
    if dataset.marks is None:
        readings = [reading for reading in readings if reading.rating is not None]
    marks_by_arm: dict[str, list[RatedCadMark]] = {reading.arm: [] for reading in readings}
    if not readings or len(readings) < len(marks_by_arm) * len(dataset.cases):
        raise InvalidFileError(
            f"The model, reader {model_name}, has not read every case; add its ratings."
        )
    if dataset.marks is None:
        for reading in readings:
            case_mark = RatedCadMark(reading.case, None, reading.rating or 0.0)
            marks_by_arm[reading.arm].append(case_mark)
    for mark in dataset.marks or ():
        if mark.reader == model_name:
            marks_by_arm[mark.arm].append(RatedCadMark(mark.case, mark.lesion, mark.rating))
    return marks_by_arm


def write_tidy_csv(directory: Path, dataset: RatingDataset) -> None:
    """Write readings.csv and, if the dataset has marks, truth.csv and marks.csv."""
    directory.mkdir(parents=True, exist_ok=True)
    _write_readings(directory / "readings.csv", dataset)
    if dataset.marks is None:
        return
    total_weights: dict[str, float] = {}
    lesion_counts = Counter[str]()
    lesion_numbers = {}  # numbers replace names, since a lesion named 0 would be read as none
    for case, name, weight in dataset.lesions:
        total_weights[case] = total_weights.get(case, 0) + weight
        lesion_counts[case] += 1
        lesion_numbers[case, name] = lesion_counts[case]

    truth_rows = [(case, 0, 0.0) for case in dataset.cases if case not in total_weights]
    for case, name, weight in dataset.lesions:
        truth_rows.append((case, lesion_numbers[case, name], weight / total_weights[case]))
    write_table(directory / "truth.csv", ("case", "lesion", "weight"), truth_rows)

    mark_rows = []
    for mark in dataset.marks:
        lesion_number = 0 if mark.lesion is None else lesion_numbers[mark.case, mark.lesion]
        mark_rows.append((*get_reading_key(mark), lesion_number, mark.rating))
    write_table(directory / "marks.csv", (*READING_KEY_COLUMNS, "lesion", "rating"), mark_rows)


def _write_readings(path: Path, dataset: RatingDataset) -> None:
    readings = list(dataset.readings)
    if dataset.marks is None:  # an empty rating then stands for a planned reading that is missing
        finished_keys = set(map(get_reading_key, readings))
        planned_keys = product(dataset.arms, dataset.readers, dataset.cases)
        readings += (CaseReading(*key) for key in planned_keys if key not in finished_keys)
    diseased_cases = {lesion.case for lesion in dataset.lesions}
    rows = (
        (
            *get_reading_key(reading),
            int(reading.case in diseased_cases),
            reading.rating,
            reading.seconds,
        )
        for reading in readings
    )
    write_table(path, (*READING_KEY_COLUMNS, "truth", "rating", "seconds"), rows)


def _read_exchange_format(path: Path) -> RatingDataset | None:
    """Read an RJafroc workbook or an iMRMC file; return None for any other table."""
    if is_workbook(path):
        with open_sheets(path, None, MAX_CHARACTERS) as sheets:
            if rjafroc.is_rjafroc_workbook(sheets):
                return rjafroc.read_rjafroc(path, sheets)
        return None
    lines = read_lines(path)
    for line_index, line in enumerate(lines):
        if imrmc.BEGIN_DATA_PATTERN.match(line):
            return imrmc.read_imrmc(path, lines, line_index)
    return None


def _read_case_ratings(table: Table) -> RatingDataset:
    if "truth" not in table.cells and any(imrmc.find_truth_rows(table)):
        return imrmc.parse_imrmc_table(table)
    table_parsing.require_columns(table, *READING_KEY_COLUMNS, "truth", "rating")
    normalizer = table_parsing.NameNormalizer()
    truth = table_parsing.parse_case_truth(table, "truth", normalizer)
    return build_rating_dataset(truth, table_parsing.parse_readings(table, truth, normalizer))


def _read_marks(table: Table, truth_path: Path | None, readings_path: Path | None) -> RatingDataset:
    if truth_path is None:
        raise InvalidArgumentError(
            f"{table.path.name} lists marks on lesions; give the lesions with --truth."
        )
    normalizer = table_parsing.NameNormalizer()
    truth_table = table_parsing.read_rating_table(truth_path)
    truth = table_parsing.parse_lesion_truth(truth_table, normalizer)
    marks = table_parsing.parse_marks(table, truth, normalizer)
    if readings_path is None:
        return build_dataset_from_marks(truth, marks)
    readings_table = table_parsing.read_rating_table(readings_path)
    table_parsing.require_columns(readings_table, *READING_KEY_COLUMNS)
    readings = table_parsing.parse_readings(readings_table, truth, normalizer)
    reading_keys = set(map(get_reading_key, readings))
    for row, mark in enumerate(marks):
        if get_reading_key(mark) not in reading_keys:
            message = f"this reading is not in {readings_path.name}; add it"
            raise table_parsing.build_row_error(table, row, message)
    return build_rating_dataset(truth, readings, marks)


def _find_sibling_file(marks_path: Path, replacement: str) -> Path | None:
    path = marks_path.with_name(re.sub("marks", replacement, marks_path.name, flags=re.IGNORECASE))
    return path if path != marks_path and path.is_file() else None
