from types import SimpleNamespace

import numpy as np
import pytest

from napari_lungai.io.tables.nodule_metadata import find_nodule_metadata, read_nodule_metadata

MASKS = {
    label: SimpleNamespace(center_lps_mm=np.array([x, 0.0, 0.0]), diameter_mm=5.0)
    for label, x in ((1, 0.0), (2, 50.0))
}


@pytest.mark.parametrize(
    "rows",
    [
        "a,1,50,0,0,ground glass\na,0,0,0,0,solid\n",  # 1 is malignant here
        "a,2,,,,ground glass\na,1,,,,solid\n",
    ],
)
def test_find_nodule_metadata_any_label_meaning_returns_matching_row(tmp_path, rows):
    (tmp_path / "nodules.csv").write_text("seriesuid,label,coordX,coordY,coordZ,type\n" + rows)
    table = read_nodule_metadata(tmp_path / "nodules.csv")
    assert [find_nodule_metadata(table, "a", label, MASKS).nodule_type for label in MASKS] == [
        "solid",
        "ground-glass",
    ]


@pytest.mark.parametrize(("first_id", "second_id"), [("Case 7", "case  7"), ("007", "7")])
def test_read_nodule_metadata_two_spellings_give_one_patient_id(tmp_path, first_id, second_id):
    (tmp_path / "patients.csv").write_text(f"seriesuid,patient_id\na,{first_id}\nb,{second_id}\n")
    table = read_nodule_metadata(tmp_path / "patients.csv")
    assert table["a"][0].patient_id == table["b"][0].patient_id
