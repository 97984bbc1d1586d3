import json
import signal
import sqlite3
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from unittest import mock

from napari_lungai.reader_study import packets
from napari_lungai.reader_study.merging import merge_study, read_conflicts
from support.disk_faults import kill_self, run_in_child
from support.study_factory import UNAIDED_ARM, copy_study, make_study, read_next_case, read_session


def merge_until_statement(study, other, statement_index):
    """Merge, and die at the given one of the SQL statements that begin or commit a write."""
    connect, indices = sqlite3.connect, count()

    def trace_statement(sql):
        if sql in ("BEGIN IMMEDIATE", "COMMIT") and next(indices) == statement_index:
            kill_self()

    def connect_traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(trace_statement)
        return connection

    sqlite3.connect = connect_traced
    merge_study(study, other)


def iterate_killed_copies(study, other, directory):
    for index in count():
        copy = copy_study(study, directory / f"killed-{index}")
        exit_code = run_in_child(partial(merge_until_statement, copy, other, index))
        if exit_code == 0:
            assert index >= 4
            return
        assert exit_code == -signal.SIGKILL
        yield copy


def get_audit_data(study, kind):
    return [
        json.loads(row.data_json)
        for row in study.journal_store.read_rows_by_scan(kind).get("study", [])
    ]


def count_events(study):
    stores = [study.get_event_store(reader, arm) for reader in "AB" for arm in study.protocol.arms]
    return sum(len(rows) for store in stores for rows in store.read_rows_by_scan().values())


def test_merge_killed_at_any_commit_audits_every_event_once(tmp_path):
    study = make_study(tmp_path, arms=[UNAIDED_ARM])
    other = copy_study(study, tmp_path / "other")
    for reader in "AB":
        read_session(other, reader)
    for killed in iterate_killed_copies(study, other, tmp_path):
        announced_count = sum(row["events"] for row in get_audit_data(killed, "merge started"))
        assert announced_count >= count_events(killed)
        merge_study(killed, other)
        rows = get_audit_data(killed, "merged")
        assert sum(row["events"] for row in rows) == count_events(killed) == count_events(other)
        assert sum(row["readings"] for row in rows) == 4


def test_merge_killed_at_any_commit_audits_conflict(tmp_path):
    study = make_study(tmp_path, case_count=1, arms=[UNAIDED_ARM])
    other = copy_study(study, tmp_path / "other")
    read_next_case(study, "A", comment="here")
    read_next_case(other, "A", comment="there")
    for killed in iterate_killed_copies(study, other, tmp_path):
        merge_study(killed, other)
        assert len(read_conflicts(killed)) == 1
        assert get_audit_data(killed, "conflict")


def test_merge_killed_at_any_commit_records_wrong_clock(tmp_path):
    study = make_study(tmp_path, case_count=1, washout_days=28)
    packet = packets.create_packet(study, "A", tmp_path / "packet")
    with mock.patch("napari_lungai.review.event_store.datetime") as clock:
        clock.now.return_value = datetime.now(UTC) - timedelta(400)
        read_session(packet, "A")
    for killed in iterate_killed_copies(study, packet, tmp_path):
        merge_study(killed, packet)
        assert (killed.get_pending_session("A").opens_at - datetime.now(UTC)).days == 27


def test_pack_after_killed_pack_removes_partial_directory(tmp_path):
    study = make_study(tmp_path, case_count=1)

    def pack_and_die():
        type(study).write_plan = kill_self
        packets.create_packet(study, "A", tmp_path / "packet")

    assert run_in_child(pack_and_die) == -signal.SIGKILL
    assert list(tmp_path.glob(".partial-*/scans/*"))
    packets.create_packet(study, "A", tmp_path / "packet")
    assert not list(tmp_path.glob(".partial-*"))
