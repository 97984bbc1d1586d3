"""Detection of cells such as 1,604, whose separator could mark either decimals or thousands."""

import re
from collections.abc import Iterable, Sequence

_SEPARATED_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_THOUSANDS_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")


def matches_thousands_pattern(cell: str) -> bool:
    """Return whether `cell` is also valid as an integer with a thousands separator."""
    return bool(_THOUSANDS_PATTERN.fullmatch(cell))


def find_ambiguous_row(
    cells: Sequence[str], file_columns: Iterable[Sequence[str]], delimiter: str
) -> int | None:
    """Return the index of the first cell whose separator may not be the file's decimal separator.

    `cells` is one numeric column, and `file_columns` are all columns of its file. `delimiter`
    separates the file's fields, and is empty for a workbook.
    """
    row = next((index for index, cell in enumerate(cells) if matches_thousands_pattern(cell)), None)
    if row is None:
        return None
    separator = cells[row][-4]
    if separator == "." and not delimiter:  # a workbook's numeric cells are rendered with a point
        return None
    if any(_get_decimal_separator(cell) == separator for cell in cells):
        return None
    columns = [set(column) - {""} for column in file_columns]
    file_separators = {_get_decimal_separator(cell) for column in columns for cell in column}
    file_separators.discard("")
    if file_separators:
        # A point takes precedence in a file with both, since "1,2" is often a list of IDs.
        file_separator = "." if "." in file_separators else ","
        return None if separator == file_separator else row
    # Spreadsheets delimit with a semicolon in the locales that group thousands with a point.
    if separator == "." and delimiter != ";":
        return None
    # Several columns of this pattern alone are coordinates with a fixed three decimals.
    fixed_count = sum(_has_three_decimals(column, separator) for column in columns)
    return None if fixed_count > 1 and _has_three_decimals(set(cells) - {""}, separator) else row


def _get_decimal_separator(cell: str) -> str:
    """Return the separator of `cell` if it can only be a decimal separator, else ""."""
    match = _SEPARATED_NUMBER.fullmatch(cell)
    return match[1] if match and not matches_thousands_pattern(cell) else ""


def _has_three_decimals(cells: set[str], separator: str) -> bool:
    return bool(cells) and all(
        matches_thousands_pattern(cell) and separator in cell for cell in cells
    )
