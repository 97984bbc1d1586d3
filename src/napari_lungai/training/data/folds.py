"""Folds of the `train` patients, so that false positives can be scored out of fold."""

from dataclasses import dataclass, replace
from pathlib import Path

from napari_lungai.core.errors import Refusal
from napari_lungai.core.filesystem.atomic_write import create_directory, write_atomically
from napari_lungai.training.data.dataset import NoduleDataset

FOLD_NUMBERS = (1, 2)
HELD_OUT_FILE_NAME = "held-out-scans.txt"


@dataclass(frozen=True)
class Fold:
    """Half of the `train` patients who have annotated whole scans, left out of a second training.

    The held-out series UIDs are stored with the fold's networks, so that scans which are added
    later cannot move a patient from one fold to the other.
    """

    models_directory: Path
    number: int

    @property
    def directory(self) -> Path:
        """The models directory of the networks that did not learn from this fold."""
        return self.models_directory / f"fold-{self.number}"

    @property
    def held_out_path(self) -> Path:
        """The file with one held-out series UID in each line."""
        return self.directory / HELD_OUT_FILE_NAME

    def select_training_data(self, dataset: NoduleDataset) -> NoduleDataset:
        """Return `dataset` without the scans and cubes of this fold's patients."""
        if not self.held_out_path.exists():
            scan_uids = self._assign_scans(dataset)
            create_directory(self.directory)
            with write_atomically(self.held_out_path) as partial_path:
                partial_path.write_text("".join(f"{uid}\n" for uid in scan_uids))
        patients = dataset.patient_by_scan_uid
        held_out_patients = {patients.get(uid) for uid in self._read_held_out_uids()}
        omitted = {uid for uid, patient in patients.items() if patient in held_out_patients}
        return replace(dataset, omitted_scan_uids=frozenset(omitted))

    def select_held_out_data(self, dataset: NoduleDataset) -> NoduleDataset:
        """Return the part of `dataset` that holds this fold's annotated scans."""
        omitted = dataset.scan_uids - self._read_held_out_uids()
        return replace(dataset, omitted_scan_uids=frozenset(omitted))

    def _read_held_out_uids(self) -> set[str]:
        return set(self.held_out_path.read_text().splitlines())

    def _assign_scans(self, dataset: NoduleDataset) -> list[str]:
        """Return the annotated scans of this fold's share of the patients, sorted by patient ID."""
        patient_by_uid = {
            uid: dataset.patient_by_scan_uid[uid]
            for uid in dataset.scan_paths
            if dataset.is_annotated(uid)
        }
        patients = sorted(set(patient_by_uid.values()))
        fold_count = len(FOLD_NUMBERS)
        if len(patients) < fold_count:
            raise Refusal(
                f"--fold needs annotated whole scans of {fold_count} or more train patients; "
                f"--scans has {len(patients)}."
            )
        start, stop = (len(patients) * n // fold_count for n in (self.number - 1, self.number))
        return [uid for uid, patient in patient_by_uid.items() if patient in patients[start:stop]]


def list_trained_folds(models_directory: Path) -> list[Fold]:
    """Return the folds of `models_directory` whose training has begun."""
    folds = [Fold(models_directory, number) for number in FOLD_NUMBERS]
    return [fold for fold in folds if fold.held_out_path.exists()]
