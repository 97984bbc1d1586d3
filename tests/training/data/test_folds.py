import pytest

from napari_lungai import Refusal
from napari_lungai.training.data.dataset import DatasetPaths, NoduleDataset
from napari_lungai.training.data.folds import Fold, list_trained_folds

PATIENT_BY_SCAN_UID = {"1.1": "a", "1.2": "b", "1.3": "c", "1.4": "C", "1.5": "d", "1.6": "e"}


def make_dataset(directory, annotated_uids):
    """Give every scan one cube and a whole-scan file, and `annotated_uids` one mark."""
    (directory / "nodules").mkdir(exist_ok=True)
    patients = [f"{patient},{uid},train" for uid, patient in PATIENT_BY_SCAN_UID.items()]
    (directory / "patients.csv").write_text("\n".join(["patient_id,scan_uid,split", *patients]))
    columns = "seriesuid,scan_uid,coordX,coordY,coordZ,diameter_mm"
    for name, uids in [("nodules/nodules", PATIENT_BY_SCAN_UID), ("marks", annotated_uids)]:
        rows = [f"{uid},{uid},0,0,0,5" for uid in uids]
        (directory / f"{name}.csv").write_text("\n".join([columns, *rows]))
    for uid in PATIENT_BY_SCAN_UID:
        (directory / f"{uid}.nii").touch()
    marks_path = directory / "marks.csv"
    return NoduleDataset(DatasetPaths(directory, (directory,), marks_path, marks_path), "train")


@pytest.mark.parametrize(
    ("number", "training_uids", "held_out_uids"),
    [(1, {"1.2", "1.3", "1.4", "1.5", "1.6"}, {"1.1"}), (2, {"1.1", "1.5", "1.6"}, {"1.2", "1.3"})],
)
def test_fold_holds_out_all_scans_and_cubes_of_its_patients(
    tmp_path, number, training_uids, held_out_uids
):
    dataset = make_dataset(tmp_path, ["1.1", "1.2", "1.3"])
    fold = Fold(tmp_path / "models", number)
    training_data = fold.select_training_data(dataset)
    assert set(training_data.scan_paths) == set(training_data.nodules.scan_uid) == training_uids
    assert set(fold.select_held_out_data(dataset).scan_paths) == held_out_uids
    assert list_trained_folds(tmp_path / "models") == [fold]


def test_fold_scans_added_later_do_not_change_held_out_scans(tmp_path):
    fold = Fold(tmp_path / "models", 1)
    fold.select_training_data(make_dataset(tmp_path, ["1.1", "1.2"]))
    larger_dataset = make_dataset(tmp_path, PATIENT_BY_SCAN_UID)
    assert fold.select_training_data(larger_dataset).omitted_scan_uids == {"1.1"}
    assert set(fold.select_held_out_data(larger_dataset).scan_paths) == {"1.1"}


def test_fold_single_annotated_patient_is_refused(tmp_path):
    with pytest.raises(Refusal, match="2 or more train patients; --scans has 1"):
        Fold(tmp_path, 1).select_training_data(make_dataset(tmp_path, ["1.3", "1.4"]))
    assert not list_trained_folds(tmp_path)
