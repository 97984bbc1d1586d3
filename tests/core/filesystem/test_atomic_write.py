import os
import signal
import stat
import time

import pytest

from napari_lungai import Refusal
from napari_lungai.core.filesystem.atomic_write import write_atomically
from support.disk_faults import kill_self, run_in_child


def write_text(path, text="new"):
    with write_atomically(path) as partial_path:
        partial_path.write_text(text)


def test_write_atomically_success_syncs_file_then_directory(tmp_path, monkeypatch):
    path = tmp_path / "a.txt"
    calls = []

    def record_sync(descriptor):
        calls.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(os, "fsync", record_sync)
    write_text(path)
    assert calls == [(False, False), (True, True)]


def test_write_atomically_sync_failure_keeps_earlier_file(tmp_path, monkeypatch):
    """A share may report a full disk only when the file is synced."""

    def fail_sync(_):
        raise OSError(28, os.strerror(28))

    (path := tmp_path / "a.txt").write_text("earlier")
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(Refusal, match="free some space") as raised:
        write_text(path)
    assert isinstance(raised.value, OSError) and raised.value.errno == 28
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_write_atomically_missing_source_is_not_reported_as_write_failure(tmp_path):
    with pytest.raises(FileNotFoundError), write_atomically(tmp_path / "a.txt") as partial_path:
        partial_path.write_text((tmp_path / "source.txt").read_text())


def test_write_atomically_after_killed_writer_removes_its_partial_file(tmp_path):
    def write_and_die():
        with write_atomically(tmp_path / "a.txt") as partial_path:
            partial_path.write_text("half")
            kill_self()

    assert run_in_child(write_and_die) == -signal.SIGKILL
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    write_text(tmp_path / "b.txt")
    assert list(tmp_path.iterdir()) == [tmp_path / "b.txt"]


def test_write_atomically_concurrent_writers_of_one_path_do_not_interfere(tmp_path):
    with write_atomically(path := tmp_path / "a.txt") as partial_path:
        partial_path.write_text("outer")
        write_text(path, "inner")
        assert run_in_child(lambda: write_text(path, "child")) == 0
    assert [file.read_text() for file in tmp_path.iterdir()] == ["outer"]


def test_write_atomically_partial_file_of_other_host_is_kept_for_one_day(tmp_path):
    with write_atomically(tmp_path / "a.txt") as partial_path:
        partial_path.touch()
    host_id = "0000" if "-0000_" not in partial_path.name else "0001"
    (foreign_path := tmp_path / f".partial-99999999-{host_id}_abcdef-b.txt").touch()
    write_text(tmp_path / "a.txt")
    assert foreign_path.exists()
    os.utime(foreign_path, (0, time.time() - 25 * 3600))
    write_text(tmp_path / "a.txt")
    assert not foreign_path.exists()


def test_write_atomically_longest_file_name_is_written(tmp_path):
    write_text(path := tmp_path / ("a" * 251 + ".txt"))
    assert path.read_text() == "new"
