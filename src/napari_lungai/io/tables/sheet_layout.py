"""Merged ranges and uncalculated formulas, which openpyxl's read-only worksheets do not expose."""

from dataclasses import dataclass
from typing import IO
from xml.etree.ElementTree import Element

from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange


@dataclass(frozen=True)
class SheetLayout:
    """The properties of a worksheet that change how its values are read."""

    merged_ranges: list[CellRange]
    uncalculated_cells: list[str]
    """Coordinates, such as B2, of the formulas that have no stored result."""


def read_sheet_layout(sheet_xml: IO[bytes], is_zero_placeholder: bool) -> SheetLayout:
    """Scan a worksheet in one streaming pass.

    If `is_zero_placeholder` is set, a formula whose stored result is 0 counts as uncalculated.
    """
    parser = _FormulaScanner(sheet_xml, is_zero_placeholder)
    for _ in parser.parse():
        pass
    merged_ranges = list(parser.merged_cells.mergeCell) if parser.merged_cells else []
    return SheetLayout(merged_ranges, parser.uncalculated_cells)


class _FormulaScanner(WorkSheetParser):
    """A worksheet parser that inspects formula results instead of converting cell values."""

    def __init__(self, sheet_xml: IO[bytes], is_zero_placeholder: bool) -> None:
        super().__init__(sheet_xml, shared_strings=[])
        self.uncalculated_cells: list[str] = []
        self._placeholder_results = ("", "0") if is_zero_placeholder else ("",)

    def parse_cell(self, element: Element) -> None:
        # A text formula may have the empty string as its true result.
        if element.find(FORMULA_TAG) is None or element.get("t") == "str":
            return
        if element.findtext(VALUE_TAG, "") in self._placeholder_results:
            self.uncalculated_cells.append(element.get("r", f"row {self.row_counter}"))
