"""Studies of small synthetic scans, and simulated readers that need no viewer."""

import shutil

from napari_lungai.core.findings import Finding
from napari_lungai.reader_study.blinded_review import BlindedReview
from napari_lungai.reader_study.protocol import StudyProtocol
from napari_lungai.reader_study.setup.study_builder import create_reader_study
from napari_lungai.review.state import Verdict
from support.synthetic_data import (
    NODULE_CENTERS_LPS_MM,
    SCAN_GEOMETRY,
    make_analysis,
    make_ellipsoid_mask,
    make_noise_scan,
    write_dicom_slices,
)

PATIENT_IDENTITY_TAGS = {
    "PatientName": "Zyxwv^Quentin",
    "PatientID": "MRN7712345",
    "PatientBirthDate": "19470312",
}
UNAIDED_ARM, AIDED_ARM = ({"name": kind, "kind": kind} for kind in ("unaided", "aided"))
AIDED_AFTER_ARM = {"name": "second look", "kind": "aided-after"}


def make_model_analysis(scan, progress=None):
    """Return three findings, of which the first two are within the default rate."""
    return make_analysis(scan, fp_rates=(0.1, 0.2, 3.0))


def write_scans(directory, count, first_seed=0):
    for seed in range(first_seed, first_seed + count):
        tags = PATIENT_IDENTITY_TAGS | {"PatientID": f"{PATIENT_IDENTITY_TAGS['PatientID']}{seed}"}
        write_dicom_slices(
            directory / f"Zyxwv{seed}", make_noise_scan(seed).hu, series_uid=f"1.2.77{seed}", **tags
        )


def make_study(root, case_count=2, **changes):
    write_scans(root / "ct", case_count)
    values = {
        "scans": "ct",
        "readers": ["A", "B"],
        "arms": [UNAIDED_ARM, AIDED_ARM],
        "washout_days": 0,
    }
    protocol = StudyProtocol.model_validate(values | {"crossover": "none"} | changes)
    return create_reader_study(protocol, root, root / "study", make_model_analysis)


def copy_study(study, directory):
    return type(study).from_directory(shutil.copytree(study.directory, directory))


def open_next_case(study, reader):
    task = study.get_pending_session(reader).tasks[0]
    return BlindedReview(study, reader, task, study.load_scan(task.case))


def add_reader_finding(review, nodule_index, confidence=4, diameter_mm=8):
    label = review.add_finding(
        Finding(
            0,
            0.91,
            0.77,
            make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[nodule_index], diameter_mm),
        ),
        {},
    )
    review.rate(label, confidence)
    return label


def read_next_case(study, reader, nodule_indices=(0,), comment=""):
    """Accept findings at `nodule_indices`, reject the rest, and lock every read of the case."""
    review = open_next_case(study, reader)
    while not review.is_finished:
        for label in [
            add_reader_finding(review, index, diameter_mm=(6, 12, 8)[index])
            for index in nodule_indices
        ]:
            review.comment(label, comment)
        for entry in review.case.filter_by_verdict(Verdict.UNDECIDED):
            review.decide(entry.label, "rejected", "vessel")
        review.record_reading_time(30, None)
        review.lock_read()
        review.reveal_cad_marks(study)
    return review


def read_session(study, reader, nodule_indices=(0,)):
    for _ in study.get_pending_session(reader).tasks:
        read_next_case(study, reader, nodule_indices)
