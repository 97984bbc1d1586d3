import pytest

from napari_lungai import Refusal
from napari_lungai.io.tables.luna16 import read_reader_marks


def read_scans_by_reader(directory, *scans_and_readers):
    rows = [f"{row},1,1,1,8" for row in scans_and_readers]
    path = directory / "marks.csv"
    path.write_text("\n".join(["seriesuid,reader,coordX,coordY,coordZ,diameter_mm", *rows]))
    return {reader: marks.scan_names for reader, marks in read_reader_marks(path).items()}


def test_read_reader_marks_reader_spellings_and_duplicate_rows_are_merged(tmp_path):
    marks = read_scans_by_reader(tmp_path, "a,1", "b,1.0", "a,Dr B", "a,dr b")
    assert marks == {"1": ["a", "b"], "Dr B": ["a"]}


def test_read_reader_marks_two_spellings_of_scan_are_refused(tmp_path):
    with pytest.raises(Refusal, match="008 and for 8"):
        read_scans_by_reader(tmp_path, "008,A", "8,B")
