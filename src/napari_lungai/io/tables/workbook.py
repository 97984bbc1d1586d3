"""Read the cells of an Excel workbook as text."""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from napari_lungai.core.errors import InvalidFileError, NotFoundError, UnsupportedInputError

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_PARSE_ERRORS = (BadZipFile, KeyError, SyntaxError, ValueError, zlib.error)


class NumberedRow(NamedTuple):
    """The cells of one row, with its 1-based line number in the file or sheet."""

    line_number: int
    cells: list[str]


class _MergedValue(NamedTuple):
    last_line_number: int
    text: str


def is_workbook(path: Path) -> bool:
    """Return whether `path` has a spreadsheet suffix, even one that `open_sheets` refuses."""
    return path.suffix.lower() in _WORKBOOK_SUFFIXES


@contextmanager
def open_sheets(
    path: Path, sheet_name: str | None, max_bytes: int
) -> Iterator[dict[str, Iterator[NumberedRow]]]:
    """Yield the non-empty rows of the sheet `sheet_name`, or of every sheet, by sheet title.

    `max_bytes` limits the uncompressed size of the workbook.
    """
    from openpyxl import load_workbook
    from openpyxl.utils.exceptions import InvalidFileException

    try:
        with ExitStack() as stack:
            archive = stack.enter_context(ZipFile(path))
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise UnsupportedInputError(
                    f"{path.name} unpacks to over {max_bytes // 10**6} MB; split it."
                )
            # openpyxl warns about the styles and validation lists that it does not support.
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            workbook = load_workbook(path, read_only=True, data_only=True)
            stack.enter_context(closing(workbook))
            sheets = {
                sheet.title: _iter_rows(sheet, archive, path.name)
                for sheet in workbook.worksheets
                if sheet_name is None
                or sheet.title.strip().casefold() == sheet_name.strip().casefold()
            }
            if not sheets:
                titles = ", ".join(workbook.sheetnames)
                raise NotFoundError(
                    f"{path.name} has no sheet '{sheet_name}'; choose from {titles}."
                )
            yield sheets
    except OSError as error:
        raise NotFoundError(f"{path} is missing or cannot be read; check the path.") from error
    except (InvalidFileException, *_PARSE_ERRORS) as error:
        raise InvalidFileError(
            f"{path.name} is damaged, locked or not an .xlsx workbook; save it as .xlsx or CSV."
        ) from error


def _iter_rows(sheet: Any, archive: ZipFile, file_name: str) -> Iterator[NumberedRow]:
    """Yield the non-empty rows, repeating a vertically merged cell in each row that it spans."""
    from napari_lungai.io.tables.sheet_layout import read_sheet_layout

    with archive.open(sheet._worksheet_path) as sheet_xml:
        layout = read_sheet_layout(sheet_xml, _has_recalculation_flag(archive))
    if layout.uncalculated_cells:
        raise InvalidFileError(
            f"{file_name}, sheet {sheet.title}: the formula in {layout.uncalculated_cells[0]} has "
            "never been calculated; recalculate the workbook in a spreadsheet and save it."
        )
    ranges_by_first_line = defaultdict(list)
    for merged_range in layout.merged_ranges:
        ranges_by_first_line[merged_range.min_row].append(merged_range)

    merged_values: dict[int, _MergedValue] = {}
    sheet.reset_dimensions()  # some programs store a wrong size, which would truncate the sheet
    for line_number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = [_format_cell(value) for value in values]
        if not any(cells):
            continue
        for merged_range in ranges_by_first_line.get(line_number, ()):
            column_index = merged_range.min_col - 1
            text = cells[column_index] if column_index < len(cells) else ""
            merged_values[column_index] = _MergedValue(merged_range.max_row, text)
        for column_index, merged_value in merged_values.items():
            if line_number <= merged_value.last_line_number:
                cells += [""] * (column_index + 1 - len(cells))
                cells[column_index] = merged_value.text
        yield NumberedRow(line_number, cells)


def _has_recalculation_flag(archive: ZipFile) -> bool:
    """Return whether the workbook has the flag with which scripts store 0 as every result."""
    # openpyxl's `calculation.fullCalcOnLoad` is also True when the file omits the flag.
    workbook_part = "xl/workbook.xml"
    if workbook_part not in archive.namelist():
        return False
    return b'fullCalcOnLoad="1"' in archive.read(workbook_part)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's own precision
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")  # Excel stores a date as its midnight
    return "" if value is None else str(value).strip()
