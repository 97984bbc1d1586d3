import pytest

from napari_lungai import Refusal
from napari_lungai.training.data.dataset import DatasetPaths, NoduleDataset

CUBES = "seriesuid;scan_uid;coordX;coordY;coordZ;diameter_mm\n007;1.1;0;0;0;5,5\n008;1.2;0;0;0;6"


def make_dataset(directory, patients, nodules=CUBES):
    (directory / "nodules").mkdir()
    (directory / "patients.csv").write_text(
        f"Our patients\n\nPatient ID;Scan UID;Split\n{patients}"
    )
    (cubes := directory / "nodules/nodules.csv").write_text(nodules)
    return NoduleDataset(DatasetPaths(directory, (directory,), cubes, cubes), "train")


def test_dataset_tables_saved_by_spreadsheet_are_read(tmp_path):
    nodules = make_dataset(tmp_path, "p1;1.1;Train\np2;1.2;TEST").nodules
    assert (list(nodules.seriesuid), list(nodules.diameter_mm)) == (["007"], [5.5])


@pytest.mark.parametrize(
    ("patients", "cause"),
    [
        ("p1;1.1;train\nP1;1.2;test", "p1 in two splits"),
        ("p1;1.1;train\np2;1.1;test", "1.1 in two splits"),
        ("07;1.1;train\n7;1.2;test", "7 in two splits"),
        ("p1;1.1;learning", "split 'learning'"),
        ("p1;1.1;train", "the whole scans' table"),
    ],
)
def test_dataset_inconsistent_tables_are_refused(tmp_path, patients, cause):
    (tmp_path / "1.1.nii").touch()
    with pytest.raises(Refusal, match=cause):
        _ = make_dataset(tmp_path, patients).scans


@pytest.mark.parametrize(
    ("nodules", "rating", "cause"),
    [
        (CUBES.replace("1.2", "1.20"), "007;3", "line 3: scan_uid is not in patients"),
        (CUBES.replace("008", "007"), "007;3", "line 3: seriesuid is repeated"),
        (CUBES.replace("5,5", "0"), "007;3", "line 2: diameter_mm"),
        (CUBES.replace("\n0", "\np;0").replace("ser", "patient_id;ser"), "007;3", "two splits"),
        (CUBES, "7;3", "no row for 007"),
        (CUBES, "007;0", "line 2: malignancy is not a whole number from 1 to 5"),
    ],
)
def test_dataset_invalid_nodule_row_is_refused(tmp_path, nodules, rating, cause):
    data = make_dataset(tmp_path, "p1;1.1;train\np2;1.2;test", nodules)
    header = "seriesuid;malignancy;calcification;spiculation;lobulation;margin;texture"
    (tmp_path / "nodules/ratings.csv").write_text(f"{header}\n{rating};6;1;1;5;5")
    with pytest.raises(Refusal, match=cause):
        _ = data.ratings


def test_dataset_patient_id_spelled_two_ways_is_one_patient(tmp_path):
    assert (
        list(make_dataset(tmp_path, "p1;1.1;train\nP1;1.2;train").nodules.patient_id) == ["p1"] * 2
    )
