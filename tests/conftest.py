import gc
import os
import socket
import sys
import tarfile
from pathlib import Path
from threading import Thread

import pytest
from hypothesis import settings

from napari_lungai.io.phantom import phantom

# Read when napari's settings are imported, which is before any fixture. Empty means no file, so
# that no window reads or resets the user's own settings, or another test's.
os.environ["NAPARI_CONFIG"] = ""

SLOW_TEST_PREFIXES = (
    "tests/viewer/test_worklist_workflow.py",
    "tests/manual/test_examples.py",
    "tests/training/",
    "tests/comparison/",
    "tests/viewer/",
    "tests/pipeline/",
    "tests/compatibility/",
    "tests/cli/",
)
"""These run first, in this order, so that no xdist worker is left alone with a long file."""

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if config.getoption("numprocesses", None):
        # The workers inherit this before they import NumPy. They share the cores already.
        os.environ["OMP_NUM_THREADS"] = "1"
        config.option.loadscopereorder = False  # xdist would order the files by test count


def pytest_collection_modifyitems(items):
    def get_rank(item):
        matches = [item.nodeid.startswith(prefix) for prefix in SLOW_TEST_PREFIXES]
        return [*matches, True].index(True)

    items.sort(key=get_rank)


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and not os.environ.get("LUNGAI_TEST_LARGE"):
        pytest.skip("large: set LUNGAI_TEST_LARGE=1")


def pytest_collection_finish():
    gc.freeze()  # later garbage collections skip the objects of all imported modules


@pytest.fixture(autouse=True)
def isolated_home(tmp_path, monkeypatch):
    """Keep every test away from the user's own reviews and samples."""
    monkeypatch.setenv("LUNGAI_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LUNGAI_READER", "reader one")
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def loopback_only_network(monkeypatch):
    """Fail a test that resolves any host but 127.0.0.1."""
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", None):  # None names the local end of a client's socket
            pytest.fail(f"The code tried to reach {host}.")
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)


@pytest.fixture(scope="session")
def shared_directory():
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the real CT data and reference answers in ../shared")
    return directory


@pytest.fixture(scope="session")
def extract_archive(tmp_path_factory):
    """Return a function that extracts a tar archive into a new directory and returns that."""

    def extract(archive):
        directory = tmp_path_factory.mktemp("unpacked")
        with tarfile.open(archive) as tar:
            tar.extractall(directory, filter="data")
        return directory

    return extract


@pytest.fixture(scope="session")
def lidc_0001_directory(shared_directory, extract_archive):
    """Return the DICOM directory of a real chest CT with one 23 mm nodule."""
    return extract_archive(shared_directory / "data/scans/LIDC-IDRI-0001.dicom.tar.bz2")


@pytest.fixture(scope="session")
def phantom_scan():
    return phantom()


@pytest.fixture
def run_cli(monkeypatch, capfd):
    """Return a function that runs `lungai` and returns its exit status, stdout and stderr."""
    from napari_lungai.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lungai", *map(os.fspath, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def fake_s3_server(tmp_path, monkeypatch):
    """Redirect sample downloads to a server on the loopback interface."""
    from napari_lungai.io.sample_data import SAMPLE_FINGERPRINTS, THREE_NODULE_SAMPLE
    from napari_lungai.io.scan_loader import open_scan
    from support.fake_s3_server import FakeS3Server

    server = FakeS3Server(tmp_path / "bucket", slice_count=140)
    Thread(target=server.serve_forever, daemon=True).start()
    bucket_url = f"http://127.0.0.1:{server.server_port}/bucket"
    monkeypatch.setattr("napari_lungai.io.sample_data.BUCKET_URL", bucket_url)
    fingerprint = open_scan(tmp_path / "bucket").fingerprint
    monkeypatch.setitem(SAMPLE_FINGERPRINTS, THREE_NODULE_SAMPLE, fingerprint)
    yield server
    server.shutdown()
    server.server_close()
