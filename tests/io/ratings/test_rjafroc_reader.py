"""The export, read by the rules of RJafroc 2.1.3's DfReadDataFile(newExcelFileFormat = TRUE)."""

import math
import re
from collections import defaultdict
from dataclasses import replace

import pytest
from openpyxl import load_workbook

from napari_lungai.io.ratings.rating_files import read_ratings
from napari_lungai.io.ratings.rjafroc import write_rjafroc
from support.simulated_readers import simulate_aided_study

STUDY = simulate_aided_study(reader_count=3, case_count=16)
# R sorts in the user's locale: by code point in C, and ignoring case and punctuation in others.
COLLATIONS = {"C": str, "en_US": lambda text: re.sub(r"[\W_]", "", text).casefold()}


def remove_marks(study, condition):
    return replace(study, marks=[mark for mark in study.marks if not condition(mark)])


STUDIES = {
    "unaided before aided": STUDY,
    "twelve readers": simulate_aided_study(reader_count=12, case_count=16, arms=("a", "b")),
    "mixed case arms": simulate_aided_study(
        reader_count=3, case_count=16, arms=("Without", "concurrent", "Second")
    ),
    "reader without false marks": remove_marks(
        simulate_aided_study(reader_count=3, case_count=16, arms=("a", "b")),
        lambda mark: mark.reader == "reader 1" and mark.lesion is None,
    ),
    "reader without false marks in one arm": remove_marks(
        STUDY, lambda mark: mark[:2] == ("unaided", "reader 2") and mark.lesion is None
    ),
    "arm without false marks": remove_marks(
        STUDY, lambda mark: mark.arm == "unaided" and mark.lesion is None
    ),
    "reader without marks": remove_marks(STUDY, lambda mark: mark.reader == "reader 2"),
    "no false marks": remove_marks(STUDY, lambda mark: mark.lesion is None),
    "no true marks": remove_marks(STUDY, lambda mark: mark.lesion is not None),
    "ROC": replace(simulate_aided_study(reader_count=12, case_count=16), marks=None),
}


def read_like_rjafroc(path, collation):
    """Return the sorted ratings under each (arm, reader) label, without numeric prefixes."""
    book = load_workbook(path)
    first_truth_row = list(book["TRUTH"].values)[1]
    reader_axis, arm_axis = (cell.split(",") for cell in first_truth_row[3:5])
    rows = []
    for title in ("FP", "TP"):
        sheet_rows = list(book[title].values)[1:]
        assert sheet_rows, f"RJafroc fails on an empty {title} sheet"
        rows += sorted(sheet_rows, key=lambda row: (collation(row[1]), collation(row[0])))
    reader_labels = list(dict.fromkeys(row[0] for row in rows))
    arm_labels = list(dict.fromkeys(row[1] for row in rows))
    ratings = defaultdict(list)
    for reader, arm, *_, rating in rows:
        labels = arm_labels[arm_axis.index(arm)], reader_labels[reader_axis.index(reader)]
        if float(rating) > -math.inf:
            ratings[tuple(re.sub(r"^\d+_", "", label) for label in labels)].append(rating)
    return {key: sorted(values) for key, values in ratings.items()}


def get_expected_ratings(study):
    ratings = defaultdict(list)
    for row in study.readings if study.marks is None else study.marks:
        ratings[row.arm, row.reader.replace(" ", "_")].append(row.rating)
    return {key: sorted(values) for key, values in ratings.items()}


@pytest.mark.parametrize("locale", COLLATIONS)
@pytest.mark.parametrize("name", STUDIES)
def test_write_rjafroc_read_by_its_rules_keeps_ratings_under_their_names(name, locale, tmp_path):
    write_rjafroc(tmp_path / "a.xlsx", STUDIES[name])
    actual = read_like_rjafroc(tmp_path / "a.xlsx", COLLATIONS[locale])
    assert actual == get_expected_ratings(STUDIES[name])


@pytest.mark.parametrize("name", ["reader without marks", "no false marks", "no true marks"])
def test_read_ratings_placeholder_rows_are_readings_without_marks(name, tmp_path):
    write_rjafroc(tmp_path / "a.xlsx", STUDIES[name])
    study = read_ratings(tmp_path / "a.xlsx")
    assert get_expected_ratings(study) == get_expected_ratings(STUDIES[name])
    assert len(study.readings) == len(STUDY.readings)


def test_read_ratings_exported_workbook_restores_names_and_arm_order(tmp_path):
    write_rjafroc(
        tmp_path / "a.xlsx",
        simulate_aided_study(reader_count=11, case_count=8, arms=("plain", "AI")),
    )
    study = read_ratings(tmp_path / "a.xlsx")
    assert study.arms == ["plain", "AI"]
    assert study.readers == [f"reader_{number}" for number in range(1, 12)]
