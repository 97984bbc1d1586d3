"""Synthetic DICOM series, multi-series studies and Enhanced CT files."""

from dataclasses import replace

import numpy as np
import pydicom
from pydicom.dataset import Dataset

from napari_lungai.core.geometry import reorient_volume
from support.synthetic_data import SCAN_GEOMETRY, make_noise_scan, write_dicom_slices


def update_tags(path, **tags):
    dataset = pydicom.dcmread(path)
    dataset.update(tags)
    dataset.save_as(path)


def make_dataset(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def write_series(
    directory, hu, geometry=SCAN_GEOMETRY, series_uid="1.2.3", study_uid="1.9", **tags
):
    """Write slices with patient, study and instance identifiers, and return their paths."""
    identifiers = {
        "StudyInstanceUID": study_uid,
        "FrameOfReferenceUID": f"{study_uid}.1",
        "PatientID": "P1",
    }
    paths = write_dicom_slices(directory, hu, geometry, series_uid, **identifiers | tags)
    for number, path in enumerate(paths, 1):
        dataset = pydicom.dcmread(path)
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = (
            f"{series_uid}.{number}"
        )
        dataset.save_as(path)
    return paths


def write_dicom_study(directory, use_subdirectories=False):
    """Write four series: thick, thin, coronal, and a thinner one that covers a small part."""
    hu = make_noise_scan().hu
    for number, (description, voxels, geometry) in enumerate(
        [
            ("Soft 4 mm", hu[::2], replace(SCAN_GEOMETRY, spacing_xyz_mm=(0.7, 0.8, 4.0))),
            ("Lung thin", hu, SCAN_GEOMETRY),
            ("Coronal", *reorient_volume(hu, SCAN_GEOMETRY, (1, 0, 0, 0, 0, 1, 0, -1, 0))),
            ("Target", hu[:8], replace(SCAN_GEOMETRY, spacing_xyz_mm=(0.7, 0.8, 0.5))),
        ],
        start=1,
    ):
        series_directory = directory / description if use_subdirectories else directory
        write_series(
            series_directory, voxels, geometry, f"1.2.{number}", SeriesDescription=description
        )


def write_enhanced_ct(path, scan, transfer_syntax=None):
    """Write one multi-frame file with shuffled frames, each with its own rescale intercept."""
    geometry = scan.geometry
    order = np.random.default_rng(0).permutation(len(scan.hu))
    dataset = make_dataset(
        SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
        SOPInstanceUID="1.2.3.1",
        SeriesInstanceUID="1.2.3",
        StudyInstanceUID="1.9",
        FrameOfReferenceUID="1.9.1",
        Modality="CT",
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
    )
    measures = make_dataset(PixelSpacing=list(geometry.spacing_xyz_mm[1::-1]), SliceThickness=2)
    plane = make_dataset(ImageOrientationPatient=geometry.direction_matrix.T[:2].ravel().tolist())
    dataset.SharedFunctionalGroupsSequence = [
        make_dataset(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[plane])
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        make_dataset(
            PlanePositionSequence=[
                make_dataset(ImagePositionPatient=geometry.to_lps_mm([z, 0, 0]).tolist())
            ],
            PixelValueTransformationSequence=[
                make_dataset(RescaleSlope=1, RescaleIntercept=-1024 - z, RescaleType="HU")
            ],
        )
        for z in order.tolist()
    ]
    stored = (scan.hu[order] + 1024 + order[:, None, None]).astype(np.uint16)
    dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    if transfer_syntax:
        dataset.compress(transfer_syntax, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
