import errno
import logging
import os

import pytest

from napari_lungai import Refusal, open_scan
from napari_lungai.core.errors import InvalidFileError
from napari_lungai.io.dicom.files import FileEntry
from napari_lungai.io.dicom.image import open_dicom_stream
from support.synthetic_data import make_noise_scan, write_dicom_slices


@pytest.fixture
def slice_file(tmp_path):
    return FileEntry.from_path(write_dicom_slices(tmp_path, make_noise_scan().hu)[0])


@pytest.mark.parametrize("error_type", [NameError, ImportError, AssertionError, PermissionError])
def test_open_dicom_stream_unrelated_error_propagates(slice_file, error_type):
    with pytest.raises(error_type), open_dicom_stream(slice_file):
        raise error_type


def test_open_dicom_stream_invalid_value_is_refused_and_not_logged(slice_file, caplog):
    caplog.set_level(logging.DEBUG, "napari_lungai")
    with pytest.raises(InvalidFileError, match="damaged"), open_dicom_stream(slice_file):
        float("Doe^Jane")
    assert "ValueError" in caplog.text
    assert "Doe" not in caplog.text
    assert slice_file.name not in caplog.text


def test_open_scan_disk_failure_is_not_reported_as_damage(slice_file, monkeypatch):
    def fail_to_open(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(FileEntry, "open_stream", fail_to_open)
    with pytest.raises(Refusal, match="check the disk") as raised:
        open_scan(slice_file.directory)
    assert "damaged" not in str(raised.value)
