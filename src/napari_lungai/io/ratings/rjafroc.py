"""Read and write RJafroc's Excel format, which has the sheets TRUTH, FP and TP."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from napari_lungai.core.errors import InvalidFileError, UnsupportedInputError
from napari_lungai.core.tables.ratings import CaseReading, RatedMark, RatingDataset
from napari_lungai.io.ratings import table_parsing
from napari_lungai.io.ratings.dataset_building import (
    LesionsByCase,
    ReadingKey,
    build_dataset_from_marks,
    build_rating_dataset,
    get_reading_key,
)
from napari_lungai.io.ratings.rjafroc_ids import remove_id_prefixes
from napari_lungai.io.ratings.rjafroc_writer import UNMARKED_RATING, write_rjafroc
from napari_lungai.io.ratings.table_parsing import NameNormalizer
from napari_lungai.io.tables.table import NumberedRow, Table, normalize_column_name

__all__ = ["is_rjafroc_workbook", "read_rjafroc", "write_rjafroc"]

Sheets = Mapping[str, Iterator[NumberedRow]]

_TRUTH_TITLES = ("TRUTH",)
_FALSE_POSITIVE_TITLES = ("FP", "NL")
_TRUE_POSITIVE_TITLES = ("TP", "LL")
_RATING_COLUMNS = ("reader", "modality", "case", "rating")


def is_rjafroc_workbook(sheets: Sheets) -> bool:
    """Return whether any sheet has the title of one of RJafroc's rating sheets."""
    return bool(_find_titles(sheets, _FALSE_POSITIVE_TITLES + _TRUE_POSITIVE_TITLES))


def read_rjafroc(path: Path, sheets: Sheets) -> RatingDataset:
    """Read a workbook. The IDs that `write_rjafroc` numbers are restored to their names.

    Also reads the older format, whose TRUTH sheet lists no readers, modalities or paradigm.
    """
    return remove_id_prefixes(_read_dataset(path, sheets))


def _read_dataset(path: Path, sheets: Sheets) -> RatingDataset:
    normalizer = NameNormalizer()
    truth_table = _read_sheet(path, sheets, _TRUTH_TITLES, ("case", "lesion"))
    paradigm, is_split_plot = _parse_design(path, truth_table)
    truth = table_parsing.parse_lesion_truth(truth_table, normalizer, is_split_plot)
    arms_by_row = _parse_name_lists(truth_table, "modality", normalizer, is_split_plot)
    readers_by_row = _parse_name_lists(truth_table, "reader", normalizer, is_split_plot)
    arms = {arm for row in arms_by_row for arm in row}
    readers = {reader for row in readers_by_row for reader in row}

    fp_table = _read_sheet(path, sheets, _FALSE_POSITIVE_TITLES, _RATING_COLUMNS)
    tp_table = _read_sheet(path, sheets, _TRUE_POSITIVE_TITLES, (*_RATING_COLUMNS, "lesion"))
    placeholder_keys = normalizer.read_reading_keys(_select_rows(fp_table, is_unmarked=True))
    fp_table = _select_rows(fp_table, is_unmarked=False)
    tp_table = _select_rows(tp_table, is_unmarked=False)
    fp_marks = table_parsing.parse_marks(fp_table, truth, normalizer)
    marks = fp_marks + table_parsing.parse_marks(tp_table, truth, normalizer)

    is_roc = paradigm == "roc" if paradigm else _has_one_rating_per_case(marks, truth)
    if is_roc:
        _check_cases_are_normal(fp_table, fp_marks, truth)
        readings = table_parsing.parse_readings(fp_table, truth, normalizer)
        readings += table_parsing.parse_readings(tp_table, truth, normalizer)
        return build_rating_dataset(truth, readings, None, arms, readers)
    if is_split_plot and arms_by_row and readers_by_row:
        cases = normalizer.normalize_column(truth_table, "case")
        keys = _list_split_plot_keys(arms_by_row, readers_by_row, cases)
        keys.update(map(get_reading_key, marks))
        return build_rating_dataset(truth, [CaseReading(*key) for key in sorted(keys)], marks)
    unmarked_pairs = {(arm, reader) for arm, reader, _ in placeholder_keys}
    return build_dataset_from_marks(truth, marks, arms, readers, unmarked_pairs)


def _parse_design(path: Path, truth_table: Table) -> tuple[str | None, bool]:
    """Return the paradigm ("roc", "froc" or None) and whether the design is split-plot."""
    entries = [cell.lower() for cell in truth_table.cells.get("paradigm", ()) if cell]
    if not entries:
        return None, False
    if entries[0] not in ("roc", "froc"):
        raise UnsupportedInputError(
            f"{path.name} has the paradigm '{entries[0]}'; give a ROC or FROC study."
        )
    return entries[0], len(entries) > 1 and entries[1].startswith("split")


def _list_split_plot_keys(
    arms_by_row: list[list[str]], readers_by_row: list[list[str]], cases: list[str]
) -> set[ReadingKey]:
    """Expand the TRUTH rows, each of which lists who read its case and in which arms."""
    return {
        (arm, reader, case)
        for arms, readers, case in zip(arms_by_row, readers_by_row, cases, strict=True)
        for arm in arms
        for reader in readers
    }


def _check_cases_are_normal(
    fp_table: Table, fp_marks: Sequence[RatedMark], truth: LesionsByCase
) -> None:
    for row, mark in enumerate(fp_marks):
        if truth[mark.case]:
            message = f"case {mark.case} is diseased; move it to TP"
            raise table_parsing.build_row_error(fp_table, row, message)


def _find_titles(sheets: Sheets, accepted_titles: Sequence[str]) -> list[str]:
    return [title for title in sheets if title.strip().upper() in accepted_titles]


def _read_sheet(
    path: Path, sheets: Sheets, accepted_titles: Sequence[str], required_columns: Sequence[str]
) -> Table:
    titles = _find_titles(sheets, accepted_titles)
    if len(titles) != 1:
        raise InvalidFileError(
            f"{path.name} needs one sheet named {' or '.join(accepted_titles)} and has "
            f"{len(titles)}; correct it."
        )
    # Error messages name a table by its path, so the sheet's title is appended to it.
    display_path = path.with_name(f"{path.name}, sheet {titles[0]}")
    table = _parse_sheet_rows(display_path, sheets[titles[0]])
    table_parsing.require_columns(table, *required_columns)
    return table


def _parse_sheet_rows(path: Path, rows: Iterator[NumberedRow]) -> Table:
    """Read the known columns, skipping comments beside them as in RJafroc's own examples."""
    header = next((cells for _, cells in rows if "caseid" in map(normalize_column_name, cells)), [])
    names_by_index = {
        index: name
        for index, name in enumerate(header)
        if normalize_column_name(name) in table_parsing.COLUMN_BY_ALIAS
    }
    if len(set(names_by_index.values())) < len(names_by_index):
        raise InvalidFileError(f"{path.name} has two columns of one name; remove one.")
    table = Table(path, {name: [] for name in names_by_index.values()}, [])
    for line_number, cells in rows:
        cells += [""] * (len(header) - len(cells))
        if any(cells[index] for index in names_by_index):
            table.line_numbers.append(line_number)
            for index, name in names_by_index.items():
                table.cells[name].append(cells[index])
    return table_parsing.select_known_columns(table)


def _select_rows(table: Table, is_unmarked: bool) -> Table:
    row_mask = [(cell == UNMARKED_RATING) == is_unmarked for cell in table.cells["rating"]]
    return table_parsing.filter_rows(table, row_mask)


def _parse_name_lists(
    truth_table: Table, column: str, normalizer: NameNormalizer, is_split_plot: bool
) -> list[list[str]]:
    """Split each cell of `column` into names. A split-plot design parenthesizes its groups."""
    name_pattern = r"[^,\s()]+" if is_split_plot else r"[^,\s]+"
    return [
        normalizer.normalize_cells(column, re.findall(name_pattern, cell))
        for cell in truth_table.cells.get(column, ())
    ]


def _has_one_rating_per_case(marks: Sequence[RatedMark], lesions_by_case: LesionsByCase) -> bool:
    """Return whether `marks` form a complete ROC study, for a file that states no paradigm."""
    arm_reader_pairs = {(mark.arm, mark.reader) for mark in marks}
    reading_count = len(set(map(get_reading_key, marks)))
    if not len(marks) == reading_count == len(arm_reader_pairs) * len(lesions_by_case):
        return False
    return all(
        len(lesions_by_case[mark.case]) == (0 if mark.lesion is None else 1) for mark in marks
    )
