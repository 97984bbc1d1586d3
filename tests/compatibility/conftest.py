import tarfile
from pathlib import Path

import pytest

ARCHIVE_PATH = Path(__file__).parent / "fixtures" / "release-0.1.0.tar.xz"


@pytest.fixture
def released_files(tmp_path, monkeypatch):
    """Make a copy of the fixtures the working directory, and its home/ the data directory."""
    directory = tmp_path / "released"
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("LUNGAI_HOME", str(directory / "home"))
    monkeypatch.setenv("LUNGAI_READER", "Reader Ü. One")
    return directory
