"""Parse and validate the truth, reading and mark tables that all rating formats share."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_lungai.core.errors import InvalidFileError, UnsupportedInputError
from napari_lungai.core.tables.identifiers import normalize_identifier
from napari_lungai.core.tables.ratings import CaseReading, RatedMark, TruthLesion
from napari_lungai.io.ratings.dataset_building import LesionsByCase, ReadingKey
from napari_lungai.io.tables.table import Table, normalize_column_name, read_all_columns

COLUMN_ALIASES = {
    "modality": ("arm", "treatment", "ModalityID"),
    "reader": ("ReaderID",),
    "case": ("scan", "CaseID"),
    "lesion": ("LesionID",),
    "rating": ("score", "FP_Rating", "NL_Rating", "TP_Rating", "LL_Rating"),
    "truth": (),
    "weight": ("weights",),
    "seconds": (),
    "paradigm": (),
}
"""Alternative names, by canonical column name."""
COLUMN_BY_ALIAS = {
    normalize_column_name(name): key
    for key, names in COLUMN_ALIASES.items()
    for name in (key, *names)
}
IS_DISEASED_BY_TEXT = dict.fromkeys(("1", "true", "yes", "diseased", "abnormal", "positive"), True)
IS_DISEASED_BY_TEXT |= dict.fromkeys(("0", "false", "no", "normal", "negative"), False)
MISSING_VALUE_TEXTS = ("na", "n/a", "nan", "#n/a")
WHOLE_CASE_LESION_NAME = "1"
"""The placeholder lesion of a diseased case in a study that rates whole cases."""
WEIGHT_TOLERANCE = 0.01 + 1e-9


class NameNormalizer:
    """Maps every spelling of a name to the first one seen, across all tables of a study."""

    def __init__(self) -> None:
        self._first_spellings: dict[tuple[str, str], str] = {}

    def normalize_column(self, table: Table, column: str) -> list[str]:
        return self.normalize_cells(column, table.get_texts(column))

    def normalize_cells(self, column: str, cells: Sequence[str]) -> list[str]:
        """Return the first spelling of each cell. Each `column` has its own namespace."""
        name_by_cell = {}
        for cell in dict.fromkeys(cells):
            name = _strip_decimal_zero(unicodedata.normalize("NFKC", cell))
            key = column, normalize_identifier(name)
            name_by_cell[cell] = self._first_spellings.setdefault(key, name)
        return [name_by_cell[cell] for cell in cells]

    def read_reading_keys(self, table: Table) -> list[ReadingKey]:
        arms = self.normalize_column(table, "modality")
        readers = self.normalize_column(table, "reader")
        cases = self.normalize_column(table, "case")
        return list(zip(arms, readers, cases, strict=True))


def read_rating_table(path: Path) -> Table:
    """Read the known columns of a CSV file or workbook, under their canonical names."""
    return select_known_columns(read_all_columns(path, list(COLUMN_BY_ALIAS)))


def select_known_columns(table: Table) -> Table:
    """Keep the columns that `COLUMN_ALIASES` lists, and give them their canonical names."""
    header_by_column: dict[str, str] = {}
    for header in table.cells:
        column = COLUMN_BY_ALIAS.get(normalize_column_name(header))
        if column is None:
            continue
        if column in header_by_column:
            raise InvalidFileError(
                f"{table.path.name} has both {header_by_column[column]} and {header} as columns; "
                "remove one."
            )
        header_by_column[column] = header
    cells = {column: table.cells[header] for column, header in header_by_column.items()}
    return replace(table, cells=cells)


def require_columns(table: Table, *columns: str) -> None:
    """Raise `InvalidFileError` unless `table` has all `columns`."""
    if missing := [column for column in columns if column not in table.cells]:
        raise InvalidFileError(
            f"{table.path.name} has no column {' or '.join(missing)}; "
            f"it needs {', '.join(columns)}."
        )


def build_row_error(table: Table, row_index: int, message: str) -> InvalidFileError:
    """Return an error that prefixes `message` with the file name and the row's line number."""
    return InvalidFileError(f"{table.path.name}, line {table.line_numbers[row_index]}: {message}.")


def filter_rows(table: Table, row_mask: Sequence[bool]) -> Table:
    """Return a copy of `table` with the rows for which `row_mask` is true."""
    rows = np.flatnonzero(row_mask).tolist()
    cells = {name: [column[row] for row in rows] for name, column in table.cells.items()}
    return replace(table, cells=cells, line_numbers=[table.line_numbers[row] for row in rows])


def parse_case_truth(table: Table, column: str, normalizer: NameNormalizer) -> LesionsByCase:
    """Parse a `column` that states whether each row's case is diseased."""
    cases = normalizer.normalize_column(table, "case")
    truth: LesionsByCase = {}
    for row, (case, cell) in enumerate(zip(cases, table.get_categories(column), strict=True)):
        is_diseased = IS_DISEASED_BY_TEXT.get(_strip_decimal_zero(cell))
        if is_diseased is None:
            message = f"truth is '{cell}'; write 1 for diseased and 0 for normal"
            raise build_row_error(table, row, message)
        lesions = [TruthLesion(case, WHOLE_CASE_LESION_NAME)] if is_diseased else []
        if truth.setdefault(case, lesions) != lesions:
            message = f"case {case} is both normal and diseased; correct its truth"
            raise build_row_error(table, row, message)
    return truth


def parse_lesion_truth(
    table: Table, normalizer: NameNormalizer, allow_duplicates: bool = False
) -> LesionsByCase:
    """Parse a table with a row for each lesion, and a row with lesion 0 for each normal case."""
    require_columns(table, "case", "lesion")
    rows_by_case = _index_lesion_rows(table, normalizer, allow_duplicates)
    row_weights = _parse_optional_numbers(table, "weight")
    truth = {}
    for case, row_by_lesion in rows_by_case.items():
        weights = {name: row_weights[row] or 0.0 for name, row in row_by_lesion.items() if name}
        if not any(weights.values()):
            weights = dict.fromkeys(weights, 1.0)
        elif abs(sum(weights.values()) - 1) > WEIGHT_TOLERANCE or min(weights.values()) < 0:
            message = (
                f"case {case} has wrong weights; make them fractions that add to 1, "
                "or all 0 for equal weights"
            )
            raise build_row_error(table, min(row_by_lesion.values()), message)
        truth[case] = [TruthLesion(case, name, weight) for name, weight in weights.items()]
    return truth


def _index_lesion_rows(
    table: Table, normalizer: NameNormalizer, allow_duplicates: bool
) -> dict[str, dict[str | None, int]]:
    """Return the first row index by case and lesion. A normal case has the lesion None."""
    cases = normalizer.normalize_column(table, "case")
    lesions = _parse_lesion_names(table, normalizer)
    rows_by_case: dict[str, dict[str | None, int]] = defaultdict(dict)
    for row, (case, lesion) in enumerate(zip(cases, lesions, strict=True)):
        row_by_lesion = rows_by_case[case]
        if row_by_lesion.setdefault(lesion, row) != row and not allow_duplicates:
            message = f"case {case}, lesion {lesion or 0} is repeated; remove one"
            raise build_row_error(table, row, message)
        if None in row_by_lesion and len(row_by_lesion) > 1:
            message = f"case {case} is both normal and diseased; correct it"
            raise build_row_error(table, row, message)
    return rows_by_case


def parse_readings(
    table: Table, lesions_by_case: LesionsByCase, normalizer: NameNormalizer
) -> list[CaseReading]:
    """Parse one reading from each row. The columns rating and seconds are optional."""
    ratings = _parse_optional_numbers(table, "rating")
    seconds = _parse_optional_numbers(table, "seconds")
    row_by_key: dict[ReadingKey, int] = {}
    for row, key in enumerate(_read_validated_keys(table, lesions_by_case, normalizer)):
        if key in row_by_key:
            arm, reader, case = key
            message = (
                f"reader {reader} has rated case {case} in arm {arm} before, "
                f"on line {table.line_numbers[row_by_key[key]]}; remove one"
            )
            raise build_row_error(table, row, message)
        if (seconds[row] or 0) < 0:
            raise build_row_error(table, row, "seconds is negative; correct it")
        row_by_key[key] = row
    return [CaseReading(*key, ratings[row], seconds[row]) for key, row in row_by_key.items()]


def parse_marks(
    table: Table, lesions_by_case: LesionsByCase, normalizer: NameNormalizer
) -> list[RatedMark]:
    """Parse one mark from each row. Without a lesion column, all marks are false positives."""
    keys = _read_validated_keys(table, lesions_by_case, normalizer)
    ratings = table.get_numbers("rating").tolist()
    lesion_names: list[str | None] = [None] * len(keys)
    if "lesion" in table.cells:
        lesion_names = _parse_lesion_names(table, normalizer)
    known_lesions = {
        (lesion.case, lesion.name) for lesions in lesions_by_case.values() for lesion in lesions
    }
    marks = [
        RatedMark(*key, lesion_name, rating)
        for key, lesion_name, rating in zip(keys, lesion_names, ratings, strict=True)
    ]
    for row, mark in enumerate(marks):
        if mark.lesion and (mark.case, mark.lesion) not in known_lesions:
            message = (
                f"the truth has no lesion {mark.lesion} in case {mark.case}; "
                "add it there, or make this a false mark"
            )
            raise build_row_error(table, row, message)
    return marks


def sanitize_names(names: Sequence[str], format_name: str) -> dict[str, str]:
    """Map each name to one without delimiters or whitespace, refusing names that then collide."""
    sanitized_names = {name: re.sub(r'[\s,;"\x00-\x1f]+', "_", name) for name in names}
    name_by_key: dict[str, str] = {}
    for name, sanitized_name in sanitized_names.items():
        first_name = name_by_key.setdefault(normalize_identifier(sanitized_name), name)
        if first_name != name:
            raise UnsupportedInputError(
                f"'{first_name}' and '{name}' are one name in {format_name}'s layout; rename one."
            )
    return sanitized_names


def _read_validated_keys(
    table: Table, lesions_by_case: LesionsByCase, normalizer: NameNormalizer
) -> list[ReadingKey]:
    keys = normalizer.read_reading_keys(table)
    for row, (_, _, case) in enumerate(keys):
        if case not in lesions_by_case:
            raise build_row_error(
                table, row, f"case {case} has no truth; add it, or spell it as there"
            )
    return keys


def _parse_lesion_names(table: Table, normalizer: NameNormalizer) -> list[str | None]:
    lesions = normalizer.normalize_column(table, "lesion")
    zero_names = {name for name in set(lesions) if normalize_identifier(name) == "0"}
    return [None if name in zero_names else name for name in lesions]


def _parse_optional_numbers(table: Table, column: str) -> list[float | None]:
    cells = table.cells.get(column, [""] * len(table.line_numbers))
    cells = ["" if cell.lower() in MISSING_VALUE_TEXTS else cell for cell in cells]
    table = replace(table, cells=table.cells | {column: cells})
    values = table.get_numbers(column, allow_empty=True).tolist()
    return [value if cell else None for cell, value in zip(cells, values, strict=True)]


def _strip_decimal_zero(cell: str) -> str:
    return cell[:-2] if cell.endswith((".0", ",0")) and cell[:-2].isdecimal() else cell
