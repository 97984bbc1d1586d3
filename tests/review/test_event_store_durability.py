import os
import stat
import tempfile
from pathlib import Path

import pytest

from napari_lungai import Refusal
from napari_lungai.reader_study.records.journal import MergeAborted
from napari_lungai.reader_study.session import ReaderSession
from napari_lungai.review.event_store import EventStore
from support.disk_faults import run_in_child
from support.study_factory import AIDED_ARM, make_study, open_next_case

SYNCHRONOUS_EXTRA = 3
OTHER_UID = 65534
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="switches to a second account")


@pytest.fixture
def share():
    """Provide a group-writable directory, with umask 002."""
    previous_umask = os.umask(0o002)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o2775)
        yield Path(directory)
    os.umask(previous_umask)


def append_event(store):
    with store.open_scan_log("scan") as log:
        log.append_event("note")


def get_modes(store):
    return {stat.S_IMODE(path.stat().st_mode) for path in (store.path, store.backup_path)}


def test_store_transaction_is_durable_across_power_loss():
    with EventStore.from_reader().open_scan_log("scan") as log:
        assert log.connection.execute("PRAGMA synchronous").fetchone() == (SYNCHRONOUS_EXTRA,)
        assert log.connection.execute("PRAGMA fullfsync").fetchone() == (1,)


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_store_new_or_restored_file_follows_umask(share, umask):
    os.umask(umask)
    append_event(store := EventStore(share / "reader" / "a.sqlite", "A"))
    append_event(store)
    assert get_modes(store) == {0o666 & ~umask}
    store.path.unlink()
    with pytest.raises(Refusal, match="restored"):
        store.read_rows_by_scan()
    assert get_modes(store) == {0o666 & ~umask}


@needs_root
def test_study_on_share_second_account_can_read_cases(share):
    study = make_study(share, case_count=1, arms=[AIDED_ARM])
    open_next_case(study, "A").decide(1, "accepted")

    def continue_reading():
        os.setuid(OTHER_UID)
        ReaderSession(study, "A")
        open_next_case(study, "A").decide(2, "rejected")
        study.append_journal_event(MergeAborted())

    assert run_in_child(continue_reading) == 0
    assert open_next_case(study, "A").verdict(2) == "rejected"


@needs_root
def test_store_with_mode_644_is_shared_once_its_owner_writes(share):
    append_event(store := EventStore(share / "a.sqlite", "A"))
    for path in (store.path, store.backup_path):
        path.chmod(0o644)

    def expect_refusal():
        os.setuid(OTHER_UID)
        with pytest.raises(Refusal, match=r"chmod g\+w"):
            append_event(store)

    assert run_in_child(expect_refusal) == 0
    append_event(store)
    assert get_modes(store) == {0o664}
