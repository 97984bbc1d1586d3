import os
import shutil

import pytest

from napari_lungai import Refusal, open_scan
from napari_lungai.io.scan_discovery import list_scans
from support.dicom_factory import update_tags, write_dicom_study, write_series
from support.synthetic_data import make_noise_scan, write_dicom_slices


def open_listed_scans(directory):
    return [open_scan(item.path).name for item in list_scans(directory)]


@pytest.mark.parametrize("use_subdirectories", [False, True])
def test_list_scans_study_with_several_series_lists_thin_axial_one(tmp_path, use_subdirectories):
    write_dicom_study(tmp_path / "study", use_subdirectories)
    assert open_listed_scans(tmp_path) == ["1.2.2"]
    assert "Lung thin; one of 4 series" in list_scans(tmp_path)[0].name


@pytest.mark.parametrize("is_zipped", [False, True])
def test_list_scans_several_studies_in_one_location_lists_each(tmp_path, is_zipped):
    for number in (1, 2, 3):
        write_series(
            tmp_path / "a", make_noise_scan().hu, series_uid=f"1.{number}", study_uid=f"2.{number}"
        )
    if is_zipped:
        shutil.make_archive(tmp_path / "b" / "scans", "zip", tmp_path / "a")
    directory = tmp_path / ("b" if is_zipped else "a")
    assert sorted(open_listed_scans(directory)) == ["1.1", "1.2", "1.3"]
    assert len({item.key for item in list_scans(directory)}) == 3


def test_list_scans_series_across_directories_is_one_scan(tmp_path):
    files = write_series(tmp_path / "DICOM" / "0", make_noise_scan().hu)
    (tmp_path / "DICOM" / "1").mkdir()
    for file in files[12:]:
        shutil.move(file, tmp_path / "DICOM" / "1")
    (item,) = list_scans(tmp_path)
    assert open_scan(item.path).fingerprint == make_noise_scan().fingerprint


@pytest.mark.parametrize("write", [write_dicom_slices, write_series])
def test_list_scans_same_uids_in_two_directories_are_separate_scans(tmp_path, write):
    for seed in (0, 1):
        write(tmp_path / str(seed), make_noise_scan(seed).hu)
    fingerprints = [open_scan(item.path).fingerprint for item in list_scans(tmp_path)]
    assert fingerprints == [make_noise_scan(seed).fingerprint for seed in (0, 1)]


def test_list_scans_real_disc_lists_only_ct_studies(shared_directory, extract_archive):
    directory = extract_archive(shared_directory / "reference/dicom/dicomdir/files.tar.xz")
    assert len(list_scans(directory)) == 2


def test_list_scans_damaged_zip_is_listed_and_refused_on_opening(tmp_path):
    (tmp_path / "scan.zip").write_bytes(b"PK")
    with pytest.raises(Refusal, match=r"scan\.zip is damaged"):
        open_listed_scans(tmp_path)


def test_list_scans_second_acquisition_in_own_directory_opens(tmp_path):
    write_series(
        tmp_path / "a", make_noise_scan(0).hu, AcquisitionNumber=1, SeriesDescription="MIP"
    )
    for file in write_series(tmp_path / "b", make_noise_scan(1).hu, AcquisitionNumber=2):
        update_tags(file, SOPInstanceUID=f"1.5.{file.stem.replace('-', '.')}")
    (item,) = list_scans(tmp_path)
    assert open_scan(item.path).fingerprint == make_noise_scan(1).fingerprint


def test_list_scans_inaccessible_paths_are_listed(tmp_path, monkeypatch):
    (tmp_path / "closed").mkdir()
    (tmp_path / "closed" / "ct.nii").touch()
    shutil.make_archive(tmp_path / "volumes", "zip", tmp_path / "closed")
    (tmp_path / "unmounted.nii.gz").symlink_to(tmp_path / "gone")
    scandir = os.scandir

    def scan_directory_unless_closed(directory):
        if str(directory).endswith("closed"):
            raise PermissionError(13, "Permission denied", directory)
        return scandir(directory)

    monkeypatch.setattr(os, "scandir", scan_directory_unless_closed)
    names = [item.name for item in list_scans(tmp_path)]
    assert names == ["closed", "unmounted.nii.gz", "volumes.zip"]
    with pytest.raises(Refusal, match="unpacked"):
        open_scan(tmp_path / "volumes.zip")


def test_list_scans_empty_dicom_files_are_listed_and_refused_on_opening(tmp_path):
    for file in write_dicom_slices(tmp_path / "a", make_noise_scan().hu):
        file.write_bytes(b"")
    with pytest.raises(Refusal, match="truncated"):
        open_listed_scans(tmp_path)


def test_list_scans_tar_archive_is_listed_and_refused_on_opening(tmp_path):
    write_dicom_slices(tmp_path / "ct", make_noise_scan().hu)
    shutil.make_archive(tmp_path / "cohort" / "ct", "gztar", tmp_path / "ct")
    with pytest.raises(Refusal, match=r"ct\.tar\.gz is an archive"):
        open_listed_scans(tmp_path / "cohort")
