"""Read and write the FDA's iMRMC format: reader, case, modality and score, with truth rows."""

import csv
import re
from dataclasses import replace
from pathlib import Path

from napari_lungai.core.errors import InvalidFileError, UnsupportedInputError
from napari_lungai.core.tables.identifiers import normalize_category
from napari_lungai.core.tables.ratings import RatingDataset
from napari_lungai.io.ratings import table_parsing
from napari_lungai.io.ratings.dataset_building import (
    ReadingKey,
    build_rating_dataset,
    get_reading_key,
)
from napari_lungai.io.tables.table import SEPARATORS, Table, write_table

IMRMC_COLUMNS = ("reader", "case", "modality", "rating")
HEADER_COUNT_NAMES = {
    "N0": "normal cases",
    "N1": "diseased cases",
    "NR": "readers",
    "NM": "modalities",
}
BEGIN_DATA_PATTERN = re.compile(r"\W*BEGIN DATA", re.IGNORECASE)
_HEADER_COUNT_PATTERN = re.compile(r"^\W*(N[01RM])\s*:\s*(\d+)", re.MULTILINE)
_DELIMITER_SAMPLE_LINES = 100
_TRUTH_MODALITY = "truth"
_TRUTH_READER_ID = -1


def read_imrmc(path: Path, lines: list[str], begin_line_index: int) -> RatingDataset:
    """Parse the `lines` of `path`, where `lines[begin_line_index]` is the BEGIN DATA line."""
    dataset = parse_imrmc_table(_parse_data_lines(path, lines, begin_line_index + 1))
    counts = _compute_header_counts(dataset)
    for key, declared_count in _HEADER_COUNT_PATTERN.findall("".join(lines[:begin_line_index])):
        if int(declared_count) != counts[key]:
            raise InvalidFileError(
                f"{path.name} announces {declared_count} {HEADER_COUNT_NAMES[key]} and holds "
                f"{counts[key]}; add the missing rows, or correct {key}."
            )
    return dataset


def find_truth_rows(table: Table) -> list[bool]:
    """Return a mask of the rows whose modality is "truth" or, as in early iMRMC, reader is -1."""
    pairs = zip(table.get_categories("modality"), table.cells["reader"], strict=True)
    return [arm == _TRUTH_MODALITY or reader == str(_TRUTH_READER_ID) for arm, reader in pairs]


def parse_imrmc_table(table: Table) -> RatingDataset:
    """Build a dataset from a table that has `IMRMC_COLUMNS` and includes the truth rows."""
    normalizer = table_parsing.NameNormalizer()
    truth_mask = find_truth_rows(table)
    truth_table = table_parsing.filter_rows(table, truth_mask)
    score_table = table_parsing.filter_rows(table, [not is_truth for is_truth in truth_mask])
    truth = table_parsing.parse_case_truth(truth_table, "rating", normalizer)
    return build_rating_dataset(truth, table_parsing.parse_readings(score_table, truth, normalizer))


def write_imrmc(path: Path, dataset: RatingDataset) -> None:
    """Write the case ratings or, if the study has none, each case's highest mark rating."""
    has_truth_arm = _TRUTH_MODALITY in map(normalize_category, dataset.arms)
    if has_truth_arm or str(_TRUTH_READER_ID) in dataset.readers:
        raise UnsupportedInputError(
            "iMRMC reserves the arm 'truth' and the reader -1; rename yours."
        )
    scores = _compute_case_scores(dataset)
    arm_ids = table_parsing.sanitize_names(dataset.arms, "iMRMC")
    reader_ids = table_parsing.sanitize_names(dataset.readers, "iMRMC")
    case_ids = table_parsing.sanitize_names(dataset.cases, "iMRMC")
    # iMRMC checks the header's counts against the rows.
    scored_dataset = replace(
        dataset,
        arms=list({arm for arm, _, _ in scores}),
        readers=list({reader for _, reader, _ in scores}),
    )
    counts = _compute_header_counts(scored_dataset)
    rows: list[list[object]] = [[f"{key}: {count}"] for key, count in counts.items()]
    rows.append(["BEGIN DATA:"])
    diseased_cases = {lesion.case for lesion in dataset.lesions}
    for case in dataset.cases:
        rows.append(
            [_TRUTH_READER_ID, case_ids[case], _TRUTH_MODALITY, int(case in diseased_cases)]
        )
    for (arm, reader, case), score in scores.items():
        rows.append([reader_ids[reader], case_ids[case], arm_ids[arm], score])
    write_table(path, ["Reader study"], rows)


def _parse_data_lines(path: Path, lines: list[str], start_index: int) -> Table:
    data_lines = lines[start_index:]
    delimiter = max(SEPARATORS, key="".join(data_lines[:_DELIMITER_SAMPLE_LINES]).count)
    try:
        rows = list(csv.reader(data_lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InvalidFileError(
            f"{path.name} is not valid CSV ({error}); check its quotes."
        ) from error
    table = Table(path, {column: [] for column in IMRMC_COLUMNS}, [], delimiter=delimiter)
    for line_number, row in enumerate(rows, start=start_index + 1):
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        if len(cells) < len(IMRMC_COLUMNS) or any(cells[len(IMRMC_COLUMNS) :]):
            raise InvalidFileError(
                f"{path.name}, line {line_number}: this is not reader,case,modality,score; "
                "correct it."
            )
        table.line_numbers.append(line_number)
        for column, cell in zip(IMRMC_COLUMNS, cells, strict=False):
            table.cells[column].append(cell)
    return table


def _compute_case_scores(dataset: RatingDataset) -> dict[ReadingKey, float]:
    scores = {
        get_reading_key(reading): reading.rating
        for reading in dataset.readings
        if reading.rating is not None
    }
    if scores or dataset.marks is None:
        return scores
    unmarked_score = min((mark.rating for mark in dataset.marks), default=1) - 1
    scores = dict.fromkeys(map(get_reading_key, dataset.readings), unmarked_score)
    for mark in dataset.marks:
        key = get_reading_key(mark)
        if key in scores:
            scores[key] = max(scores[key], mark.rating)
    return scores


def _compute_header_counts(dataset: RatingDataset) -> dict[str, int]:
    diseased_count = len({lesion.case for lesion in dataset.lesions})
    return {
        "N0": len(dataset.cases) - diseased_count,
        "N1": diseased_count,
        "NR": len(dataset.readers),
        "NM": len(dataset.arms),
    }
