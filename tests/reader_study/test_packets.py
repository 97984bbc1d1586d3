import json
import shutil
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from napari_lungai.core.errors import Refusal
from napari_lungai.reader_study.adjudication import AdjudicationReview
from napari_lungai.reader_study.locked_reads import load_locked_reads
from napari_lungai.reader_study.merging import read_conflicts
from napari_lungai.reader_study.packets import create_packet
from napari_lungai.reader_study.reference_standard import ReferenceStandard
from napari_lungai.reader_study.study import ReaderStudy
from support.study_factory import (
    AIDED_AFTER_ARM,
    AIDED_ARM,
    UNAIDED_ARM,
    copy_study,
    make_study,
    open_next_case,
    read_next_case,
    read_session,
    write_scans,
)


def read_file_contents(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def test_packet_blinded_has_no_cad_marks_other_readers_or_identifiers(tmp_path):
    (tmp_path / "truth.csv").write_text(
        "seriesuid,coordX,coordY,coordZ,diameter_mm\n1.2.770,1,32,-283,4"
    )
    study = make_study(
        tmp_path,
        arms=[AIDED_ARM, UNAIDED_ARM],
        readers=["A", "Other"],
        truth={"reference": "truth.csv"},
    )
    read_session(study, "A")
    for _ in range(4):
        read_next_case(study, "Other", comment="their remark")
    packet = create_packet(study, "A", tmp_path / "packet")
    all_bytes = b"".join(
        bytes(name) + data for name, data in read_file_contents(packet.directory).items()
    )
    identifiers = (
        "Zyxwv",
        "MRN77",
        "19470312",
        "1.2.77",
        "DICM",
        "Other",
        "their remark",
        "truth.csv",
    )
    for identifier in (*identifiers, "probability", '"bits"', "coordX", str(tmp_path)):
        assert identifier.encode() not in all_bytes, identifier
    assert not open_next_case(ReaderStudy.from_directory(packet.directory), "A").findings


def test_packet_with_both_arms_has_cad_marks_of_aided_cases_only(tmp_path):
    packet = create_packet(make_study(tmp_path, 4, crossover="cases"), "A", tmp_path / "packet")
    aided = {task.case for task in packet.plan.list_tasks("A") if task.arm.name == "aided"}
    assert len(aided) == 2
    assert {file.stem for file in packet.directory.glob("model/*")} == aided


def test_packet_gets_cad_marks_only_after_first_read_is_merged(tmp_path, run_cli):
    write_scans(tmp_path / "warm-up", 1, first_seed=50)
    study = make_study(tmp_path, arms=[AIDED_AFTER_ARM], practice="warm-up")

    def send_packet(name, *options):
        output_directory = tmp_path / name
        output = run_cli(
            "study", "pack", study.directory, "--reader", "A", "--out", output_directory, *options
        )[1]
        return (
            ReaderStudy.from_directory(output_directory),
            sorted(file.stem for file in output_directory.glob("model/*")),
            output,
        )

    assert len(send_packet("trusting", "--with-marks")[1]) == 3
    first, marked, output = send_packet("first")
    assert (marked, "back for 2 first reads" in output) == (["practice-001"], True)
    assert len(read_next_case(first, "A").lock_events) == 2
    review = read_next_case(first, "A")
    assert (len(review.lock_events), review.is_aided, len(review.findings)) == (1, False, 1)
    with pytest.raises(Refusal, match="locked"):
        review.decide(1, "rejected")
    run_cli("study", "merge", study.directory, first.directory)
    assert send_packet("early")[1] == [review.task.case]
    read_next_case(first, "A")
    assert not first.get_pending_session("A").tasks
    run_cli("study", "merge", study.directory, first.directory)
    assert "after its first read" in run_cli("study", "status", study.directory, "--json")[1]

    second, marked, output = send_packet("second")
    assert (marked, "first read" in output) == (["case-001", "case-002"], False)
    read_session(second, "A", nodule_indices=(0, 1))
    assert run_cli("study", "merge", study.directory, second.directory, first.directory)[0] == 0
    assert not study.get_pending_session("A").tasks
    for reads in load_locked_reads(study).values():
        assert [(read.is_aided, len(read.marks), read.seconds) for read in reads] == [
            (False, 1, 30),
            (True, 2, 60),
        ]


def test_merge_of_partial_packets_is_incremental_and_idempotent(tmp_path, run_cli):
    study = make_study(tmp_path, arms=[AIDED_ARM])
    open_next_case(study, "A").decide(2, "accepted")
    create_packet(study, "A", tmp_path / "packet")
    study = ReaderStudy.from_directory(shutil.move(study.directory, tmp_path / "moved"))
    packet = ReaderStudy.from_directory(tmp_path / "packet")
    assert open_next_case(packet, "A").undo().data["label"] == 2
    read_next_case(packet, "A")
    early = copy_study(packet, tmp_path / "early")
    assert "1 reading taken in" in run_cli("study", "merge", study.directory, early.directory)[1]
    status = json.loads(run_cli("study", "status", study.directory, "--json")[1])
    assert [reader["arms"]["aided"]["finished"] for reader in status["readers"]] == [1, 0]

    read_next_case(packet, "A")
    assert run_cli("study", "merge", study.directory, packet.directory)[0] == 0
    before = read_file_contents(study.directory)
    status, output, _ = run_cli(
        "study", "merge", study.directory, packet.directory, early.directory
    )
    assert (status, output.count("nothing new")) == (0, 2)
    assert read_file_contents(study.directory) == before
    assert load_locked_reads(study) == load_locked_reads(packet)


@pytest.mark.parametrize(("keep", "comment"), [("study", "here"), ("incoming", "there")])
def test_merge_conflict_is_reported_and_both_readings_are_kept(tmp_path, run_cli, keep, comment):
    study = make_study(tmp_path, arms=[UNAIDED_ARM])
    packet = create_packet(study, "A", tmp_path / "packet")
    case = read_next_case(study, "A", comment="here").task.case
    for _ in range(2):
        read_next_case(packet, "A", comment="there")

    def get_kept_comments():
        return load_locked_reads(study)[case][0].marks[0].comment

    status, output, error = run_cli("study", "merge", study.directory, packet.directory)
    assert (status, "1 reading taken in" in output, f"A, unaided, {case}" in error) == (
        2,
        True,
        True,
    )
    before = read_file_contents(study.directory)
    assert run_cli("study", "merge", study.directory, packet.directory)[0] == 2
    assert (read_file_contents(study.directory), get_kept_comments()) == (before, "here")
    assert "Conflict: A, unaided" in run_cli("study", "status", study.directory)[1]
    assert "Conflicts" in run_cli("study", "analyze", study.directory, "--votes", "1")[1]

    assert run_cli("study", "merge", study.directory, packet.directory, "--keep", keep)[0] == 0
    assert run_cli("study", "merge", study.directory, packet.directory)[0] == 0
    assert get_kept_comments() == comment
    assert all(conflict.is_resolved for conflict in read_conflicts(study))
    run_cli("study", "export", study.directory, "--out", tmp_path / "out", "--layout", "audit")
    audit = (tmp_path / "out/audit.csv").read_text()
    assert '""here""' in audit and '""there""' in audit


def test_merge_adjudications_from_copy_do_not_overwrite_existing_ones(tmp_path, run_cli):
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM])
    read_next_case(study, "A")
    read_next_case(study, "B", nodule_indices=())
    for verdict, status in (("accepted", 0), ("rejected", 2)):
        copy = copy_study(study, tmp_path / verdict)
        for file in copy.directory.glob("adjudication.*"):
            file.unlink()
        AdjudicationReview(
            ReferenceStandard.from_study(copy), "case-001", copy.load_scan("case-001")
        ).decide(1, verdict)
        assert run_cli("study", "merge", study.directory, copy.directory)[0] == status
        assert len(ReferenceStandard.from_study(study).list_nodules("case-001")) == 1
    assert run_cli("study", "merge", study.directory, copy.directory, "--keep", "incoming")[0] == 0
    assert not ReferenceStandard.from_study(study).list_nodules("case-001")
    assert "accepted" in str(study.journal_store.read_rows_by_scan("rulings replaced"))


def test_merge_adjudications_after_only_opening_case_succeeds(tmp_path, run_cli):
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM])
    read_next_case(study, "A")
    read_next_case(study, "B", nodule_indices=())
    opened_copy, adjudicated_copy = (
        copy_study(study, tmp_path / name) for name in ("looked", "ruled")
    )
    for study_copy in (study, opened_copy, adjudicated_copy):
        adjudication = AdjudicationReview(
            ReferenceStandard.from_study(study_copy), "case-001", study_copy.load_scan("case-001")
        )
    adjudication.decide(1, "accepted")
    assert run_cli("study", "merge", study.directory, adjudicated_copy.directory)[0] == 0
    before = read_file_contents(study.directory)
    assert (
        run_cli(
            "study", "merge", study.directory, opened_copy.directory, adjudicated_copy.directory
        )[0]
        == 0
    )
    assert read_file_contents(study.directory) == before
    assert len(ReferenceStandard.from_study(study).list_nodules("case-001")) == 1


def test_merge_packet_of_other_study_is_refused_and_others_are_merged(tmp_path, run_cli):
    study, other = make_study(tmp_path / "one"), make_study(tmp_path / "two")
    read_next_case(copy := copy_study(study, tmp_path / "copy"), "B")
    status, output, error = run_cli(
        "study", "merge", study.directory, other.directory, copy.directory
    )
    assert (status, "another study" in error, "1 reading" in output) == (2, True, True)


def read_with_clock(packet, days):
    """Read the session of reader A with a clock that is `days` ahead."""
    with mock.patch("napari_lungai.review.event_store.datetime") as clock:
        clock.now.return_value = datetime.now(UTC) + timedelta(days)
        read_session(packet, "A")


@pytest.mark.parametrize("days", [-400, 0, 400])
def test_merge_with_wrong_reader_clock_keeps_washout_length(tmp_path, run_cli, days):
    study = make_study(tmp_path, 1, washout_days=28)
    read_with_clock(packet := create_packet(study, "A", tmp_path / "packet"), days)
    status, output, _ = run_cli("study", "merge", study.directory, packet.directory)
    assert (status, "whose clock" in output) == (0, bool(days))
    assert (study.get_pending_session("A").opens_at - datetime.now(UTC)).days == 27
    assert "whose clock" not in run_cli("study", "merge", study.directory, packet.directory)[1]

    read_with_clock(early := create_packet(study, "A", tmp_path / "second"), 400)
    assert (
        "before the washout's end" in run_cli("study", "merge", study.directory, early.directory)[1]
    )
