import pytest
from openpyxl import Workbook

from napari_lungai.core.errors import Refusal
from napari_lungai.io.ratings.rating_files import read_ratings
from napari_lungai.io.tables.luna16 import read_nodules
from napari_lungai.io.tables.table import read_table
from napari_lungai.reader_study.protocol import StudyQuestion


def write_ratings(directory, delimiter, rating, seconds):
    rows = [
        ("modality", "reader", "case", "truth", "rating", "seconds"),
        ("unaided", "A", "1", "0", rating, "950"),
        ("unaided", "A", "2", "1", "4", f'"{seconds}"'),
    ]
    path = directory / "ratings.csv"
    path.write_text("\n".join(delimiter.join(row) for row in rows))
    return path


@pytest.mark.parametrize(
    ("delimiter", "rating", "seconds"),
    [
        (",", "2.5", "1,604"),
        (",", "2", "1,604"),
        (";", "2,5", "1.604"),
        ("\t", "2,5", "1.604"),
        (";", "2", "1.604"),
        (";", "2", "1,604"),
    ],
)
def test_read_ratings_possible_thousands_separator_is_refused(tmp_path, delimiter, rating, seconds):
    with pytest.raises(Refusal, match=f"line 3: seconds is '{seconds}', which could be 1604"):
        read_ratings(write_ratings(tmp_path, delimiter, rating, seconds))


@pytest.mark.parametrize(
    ("delimiter", "rating", "seconds", "expected"),
    [
        (",", "2.5", "1.604", 1.604),
        (",", "2", "1.604", 1.604),
        (";", "2,5", "1,604", 1.604),
        (";", "2.5", "1.604", 1.604),
        (",", "2.5", "12,5", 12.5),
        (";", "2", "1,6040", 1.604),
    ],
)
def test_read_ratings_unambiguous_decimal_is_read(tmp_path, delimiter, rating, seconds, expected):
    study = read_ratings(write_ratings(tmp_path, delimiter, rating, seconds))
    assert [reading.seconds for reading in study.readings] == [950, expected]


def test_read_table_unrequested_column_determines_the_format(tmp_path):
    path = write_ratings(tmp_path, ";", "2,5", "1,604")
    assert read_table(path, ["seconds"]).get_numbers("seconds").tolist() == [950, 1.604]


def test_read_nodules_fixed_three_decimal_commas_are_decimals(tmp_path):
    path = tmp_path / "nodules.csv"
    path.write_text("seriesuid;coordX;coordY;coordZ;diameter_mm\na;56,208;86,343;-115,868;23")
    assert read_nodules(path).centers_lps_mm.tolist() == [[56.208, 86.343, -115.868]]


def test_read_table_numeric_workbook_cell_is_a_decimal(tmp_path):
    book = Workbook()
    book.active.append(["readers", "seconds"])
    book.active.append(["1,2", 1.604])
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", ["seconds"]).get_numbers("seconds").tolist() == [1.604]


def test_question_answer_valid_in_both_formats_is_refused():
    with pytest.raises(Refusal, match=r"type 1604 or 1\.604"):
        StudyQuestion(name="volume", per="finding", range=(0, 5000)).validate_answer("1,604")
    assert (
        StudyQuestion(name="size", per="finding", range=(0, 100)).validate_answer("1,604") == 1.604
    )
