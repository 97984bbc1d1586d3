"""Match a cohort file's headers to the standard columns, and parse their cells."""

import re
from collections import Counter, defaultdict

import numpy as np

from napari_lungai.core.errors import InvalidArgumentError, InvalidFileError, NotFoundError
from napari_lungai.core.geometry import FloatArray
from napari_lungai.core.tables.identifiers import normalize_category
from napari_lungai.io.screening.cohort_columns import (
    COHORT_COLUMNS,
    MISSING_VALUE_WORDS,
    CohortColumn,
)
from napari_lungai.io.screening.settings import CohortMapping
from napari_lungai.io.tables.table import Table, normalize_column_name, parse_numbers

ProblemsByRow = dict[int, list[str]]
"""Messages by row index."""

_MAX_QUOTED_CHARACTERS = 40
# An invalid code that reaches both limits indicates another coding scheme, not a typing error.
_COMMON_CODE_MIN_COUNT = 5
_COMMON_CODE_MIN_FRACTION = 0.02


def match_headers(table: Table, mapping: CohortMapping) -> dict[str, str]:
    """Return the file's header for each standard column. An empty mapping entry disables one."""
    headers_by_key = defaultdict(list)
    for header in table.cells:
        headers_by_key[normalize_column_name(header)].append(header)
    used_keys = set(map(normalize_column_name, mapping.columns.values()))
    headers = {}
    for column in COHORT_COLUMNS:
        mapped_header = mapping.columns.get(column.name)
        if mapped_header == "":
            continue
        if mapped_header is None:
            keys = map(normalize_column_name, column.accepted_names)
            candidates = (headers_by_key[key] for key in keys if key not in used_keys)
            matches = next(filter(None, candidates), [])
        elif mapped_header in table.cells:
            matches = [mapped_header]
        else:
            matches = headers_by_key[normalize_column_name(mapped_header)]
        if len(matches) > 1:
            raise InvalidFileError(
                f"{table.path.name} has two columns named {matches[0]}; remove one."
            )
        if matches:
            headers[column.name] = matches[0]
            used_keys.add(normalize_column_name(matches[0]))
        elif mapped_header:
            raise NotFoundError(
                f"{table.path.name} has no column '{mapped_header}' for {column.name}; "
                f"choose from {', '.join(table.cells)}."
            )
    return headers


def parse_column(
    table: Table, header: str, column: CohortColumn, mapping: CohortMapping, problems: ProblemsByRow
) -> FloatArray:
    """Parse the cells under `header`. An invalid cell gives NaN and a message in `problems`."""
    cells = table.cells[header]
    cell_counts = Counter(cells)
    meaning_by_code = _build_code_table(column, mapping)
    texts = list(cell_counts)
    if meaning_by_code:
        texts = [meaning_by_code.get(_normalize_code(cell), cell) for cell in cell_counts]
    values, invalid_cells = _parse_texts(texts, column)
    if column.words_by_value:
        codes = set(map(_normalize_code, texts))
        _check_column_coding(table, header, column, cell_counts, set(invalid_cells), codes)

    message_by_cell = {
        cell: f"{header} is '{cell[:_MAX_QUOTED_CHARACTERS]}', not {column.expected_description}"
        for cell in invalid_cells
    }
    if message_by_cell:
        for row, cell in enumerate(cells):
            if cell in message_by_cell:
                problems[row].append(message_by_cell[cell])
    value_by_cell = dict(zip(cell_counts, values.tolist(), strict=True))
    return np.fromiter(map(value_by_cell.__getitem__, cells), float, len(cells))


def _build_code_table(column: CohortColumn, mapping: CohortMapping) -> dict[str, str]:
    """Return the meaning that `mapping` gives each normalized code, with "" for missing."""
    codes = dict.fromkeys(mapping.missing, "") | mapping.codes.get(column.name, {})
    meaning_by_code = {_normalize_code(code): str(meaning) for code, meaning in codes.items()}
    _, invalid_meanings = _parse_texts(list(meaning_by_code.values()), column)
    if invalid_meanings:
        raise InvalidArgumentError(
            f"The mapping gives {column.name} '{invalid_meanings[0]}'; "
            f"give {column.expected_description}."
        )
    return meaning_by_code


def _parse_texts(texts: list[str], column: CohortColumn) -> tuple[FloatArray, list[str]]:
    """Return the value of each text, and the texts that are neither valid nor missing values."""
    numbers = parse_numbers(texts)
    is_valid_number = np.zeros(len(texts), bool)
    if column.value_range:
        minimum, maximum = column.value_range
        is_valid_number = (numbers >= minimum) & (numbers <= maximum)
    if column.is_integer:
        is_valid_number &= numbers % 1 == 0
    values = np.where(is_valid_number, numbers, np.nan)
    value_by_word = {
        _normalize_word(word): value
        for value, words in column.words_by_value.items()
        for word in words.split("|")
    }
    invalid_texts = []
    for index in np.flatnonzero(~is_valid_number).tolist():
        word = _normalize_word(texts[index])
        if word in value_by_word:
            values[index] = value_by_word[word]
        elif normalize_category(texts[index]) not in MISSING_VALUE_WORDS:
            invalid_texts.append(texts[index])
    return values, invalid_texts


def _check_column_coding(
    table: Table,
    header: str,
    column: CohortColumn,
    cell_counts: Counter[str],
    invalid_cells: set[str],
    codes: set[str],
) -> None:
    """Refuse a column with another numeric coding, whose valid-looking codes would be misread."""
    is_coded_from_one = codes >= {"1", "2"} and "0" not in codes
    min_count = max(_COMMON_CODE_MIN_COUNT, _COMMON_CODE_MIN_FRACTION * len(table.line_numbers))
    for cell in sorted(invalid_cells):
        is_systematic = cell_counts[cell] >= min_count or (
            is_coded_from_one and _normalize_code(cell) == "2"
        )
        if is_systematic and not np.isnan(parse_numbers([cell])[0]):
            raise InvalidFileError(
                f"{table.path.name}: {header} holds the code {cell}, but must be "
                f"{column.expected_description}; say what its codes mean under "
                f"[codes.{column.name}] in a file given as --map."
            )


def _normalize_code(text: str) -> str:
    """Return one key for 1 and 1.0, or for Y and y."""
    return re.sub(r"(?<=\d)[.,]0+$", "", normalize_category(text))


def _normalize_word(text: str) -> str:
    return re.sub(r"[\s_\-/,()]", "", normalize_category(text))
