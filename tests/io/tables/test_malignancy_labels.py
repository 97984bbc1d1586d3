import pytest

from napari_lungai import Refusal
from napari_lungai.io.tables.malignancy_labels import read_malignancy_labels

HEADER = "seriesuid,coordX,coordY,coordZ,patient_id,label,split\n"


@pytest.fixture
def read_labels(tmp_path):
    def read_text_as_labels(text, *splits):
        (tmp_path / "labels.csv").write_text(text)
        return read_malignancy_labels(tmp_path / "labels.csv", splits, for_training=True)

    return read_text_as_labels


def test_read_labels_messy_table_equals_clean_table(read_labels):
    clean = read_labels(HEADER + "a,1.5,2,3,p1,1,\nb,1,2,3,p1,0,\n")
    messy_text = "My cases\n\nPatient;Series UID;coordX;coordY;coordZ;Label\n"
    messy_text += "P1 ;b;1;2;3;Benign\n;;;;;\np1;a;1,5;2;3;YES\np1;a;1,5;2;3;1\np2;c;0;0;0;\n"
    assert read_labels(messy_text) == clean
    assert [nodule.malignant for nodule in clean] == [True, False]


def test_read_labels_rating_3_is_skipped(read_labels):
    rows = "".join(f"s,{x},0,0,p,{x}\n" for x in (2.5, 3, 3.5))
    nodules = read_labels("seriesuid,coordX,coordY,coordZ,patient_id,malignancy\n" + rows)
    assert [(nodule.center_lps_mm[0], nodule.malignant) for nodule in nodules] == [
        (2.5, False),
        (3.5, True),
    ]


def test_read_labels_held_out_patients_are_excluded_by_default(read_labels):
    table = HEADER + "a,0,0,0,1,1,train\nb,0,0,0,2,1,Test\nc,0,0,0,2,0,\nd,0,0,0,3,0,reserved\n"
    assert [nodule.scan for nodule in read_labels(table)] == ["a"]
    assert [nodule.scan for nodule in read_labels(table, "test")] == ["b"]


def test_read_labels_train_split_excludes_patient_with_test_row(read_labels):
    table = HEADER + "a,0,0,0,1,1,train\nb,0,0,0,2,1,test\nc,0,0,0,2,0,train\n"
    assert [nodule.scan for nodule in read_labels(table, "train")] == ["a"]
    assert [nodule.scan for nodule in read_labels(table, "train", "test")] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seriesuid,coordX,coordY,coordZ,label\na,0,0,0,1\n", "no patient_id"),
        (HEADER + "a,0,0,0,#N/A,1,\n", "line 2: patient_id is #N/A"),
        (HEADER + "a,0,0,0,p,maybe,\n", "line 2: the label 'maybe'"),
        (HEADER + "a,0,0,0,p,1,\na,0,0,0,p,0,\n", "line 3: this nodule has the other label"),
        (HEADER + "a,0,0,0,p,1,\na,9,0,0,q,0,\n", "two patients"),
        (HEADER + "a,0,0,0,p,1,test\na,9,0,0,q,0,train\n", "two patients"),
        (HEADER.replace("label", "malignancy") + "a,0,0,0,p,0,\n", "rating from 1 to 5"),
        (HEADER, "no labelled nodule"),
    ],
)
def test_read_labels_invalid_table_is_refused(read_labels, text, message):
    with pytest.raises(Refusal, match=message):
        read_labels(text)


def test_read_labels_id_without_leading_zeros_stays_held_out(read_labels):
    table = HEADER + "a,0,0,0,007,1,test\nb,0,0,0,7,1,train\nc,0,0,0,7.0,1,\nd,0,0,0,70,1,\n"
    assert [nodule.scan for nodule in read_labels(table)] == ["d"]


def test_read_labels_skipped_rows_are_reported(tmp_path):
    rows = "a,0,0,0,1,1,\n" * 2 + "b,0,0,0,2,,\nb,9,0,0,2,NA,\nc,0,0,0,3,0,test\n"
    (path := tmp_path / "l.csv").write_text(HEADER + rows)
    notes = []
    read_malignancy_labels(path, for_training=True, on_note=notes.append)
    assert notes == [
        "Rows of l.csv left out: 1 by their split, or their patient's; "
        "2 with no label or a rating of 3; 1 as repeats."
    ]


def test_read_labels_zero_diameter_is_refused(tmp_path):
    (path := tmp_path / "l.csv").write_text(
        HEADER.replace("split", "diameter_mm") + "a,0,0,0,p,1,0"
    )
    with pytest.raises(Refusal, match="line 2: diameter_mm"):
        read_malignancy_labels(path)
