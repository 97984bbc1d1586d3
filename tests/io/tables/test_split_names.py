import pytest

from napari_lungai import Refusal
from napari_lungai.io.tables.malignancy_labels import read_malignancy_labels
from napari_lungai.io.tables.nodule_metadata import read_nodule_metadata

TABLE = """seriesuid,coordX,coordY,coordZ,patient,label,split
a,0,0,0,P1,1,train
b,0,0,0,P2,0,holdout
"""


@pytest.fixture
def table_path(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(TABLE)
    return path


def test_read_malignancy_labels_unknown_split_requires_explicit_splits(table_path):
    with pytest.raises(Refusal, match="holdout"):
        read_malignancy_labels(table_path, for_training=True)
    labels = read_malignancy_labels(table_path, ["train"], for_training=True)
    assert [label.scan for label in labels] == ["a"]


def test_table_readers_patient_column_gives_same_id(table_path):
    assert read_nodule_metadata(table_path)["b"][0].patient_id == "p2"
    assert read_malignancy_labels(table_path)[1].patient == "p2"
