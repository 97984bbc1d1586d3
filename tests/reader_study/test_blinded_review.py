from datetime import UTC, datetime, timedelta

import pytest

from napari_lungai.core.errors import Refusal
from napari_lungai.reader_study import session
from napari_lungai.reader_study.locked_reads import load_locked_reads
from napari_lungai.reader_study.packets import create_packet
from napari_lungai.reader_study.session import ReaderSession, ReadingTimer
from support.study_factory import (
    AIDED_AFTER_ARM,
    AIDED_ARM,
    UNAIDED_ARM,
    add_reader_finding,
    make_model_analysis,
    make_study,
    open_next_case,
    read_session,
)


def test_timer_excludes_idle_and_paused_time():
    timestamps = iter([0, 5, 65, 1000, 1002, 1030, 1031])
    clock = ReadingTimer(60, lambda: next(timestamps))
    for _ in range(5):
        clock.record_input()
    clock.pause_timing()
    clock.record_input()
    clock.record_input()
    assert clock.elapsed_seconds == 5 + 60 + 2 + 1


def test_lock_read_requires_all_inputs_and_is_final(tmp_path):
    questions = [
        {"name": "type", "per": "finding", "choices": ["solid", "other"]},
        {"name": "risk", "per": "scan", "range": [0, 100]},
        {"name": "remarks", "per": "scan", "optional": True},
    ]
    review = open_next_case(make_study(tmp_path, 1, arms=[AIDED_ARM], questions=questions), "A")
    for missing_input, step in (
        ("1 is undecided", lambda: review.decide(1, "accepted")),
        ("1 needs your confidence", lambda: review.rate(1, 5)),
        ("1 needs an answer to 'type'", lambda: review.set_answer(1, "type", "solid")),
        ("2 is undecided", lambda: review.decide(2, "rejected")),
        ("scan needs an answer", lambda: review.set_answer(None, "risk", "0")),
    ):
        with pytest.raises(Refusal, match=missing_input):
            review.lock_read()
        step()
    for label, name, wrong in ((None, "risk", "101"), (None, "risk", "x"), (1, "type", "soft")):
        with pytest.raises(Refusal, match="takes"):
            review.set_answer(label, name, wrong)
    review.lock_read()
    for step in (review.undo, review.lock_read, lambda: review.set_answer(None, "risk", 3)):
        with pytest.raises(Refusal, match="locked"):
            step()
    review.record_reading_time(9, 1)
    assert review.reading_seconds == 0


def test_first_read_after_crash_stays_locked(tmp_path):
    study = make_study(tmp_path, 1, arms=[AIDED_AFTER_ARM])
    review = open_next_case(study, "A")
    with pytest.raises(Refusal, match="frozen"):
        review.add_analysis(make_model_analysis(review.scan))
    assert not review.findings
    reader_label = add_reader_finding(review, 2, confidence=2)
    review.record_reading_time(40, reader_label)
    review.lock_read()

    review = open_next_case(study, "A")
    assert [review.verdict(label) for label in review.state.reviewed_findings] == ["accepted"] + [
        "undecided"
    ] * 2
    review.decide(reader_label, "rejected")
    review.decide(2, "rejected")
    review.decide(3, "accepted")
    review.rate(3, 5)
    review.record_reading_time(10, None)
    review.lock_read()
    first, final = load_locked_reads(study)["case-001"]
    assert (first.name, first.is_aided, first.seconds) == ("second look, first read", False, 40)
    assert [(item.verdict, item.confidence) for item in first.marks] == [("accepted", 2)]
    assert (final.is_aided, final.seconds) == (True, 50)
    assert [item.verdict for item in final.marks] == ["rejected", "rejected", "accepted"]


def test_cad_mark_on_rejected_reader_finding_needs_new_verdict(tmp_path):
    study = make_study(tmp_path, 1, arms=[AIDED_AFTER_ARM])
    review = open_next_case(study, "A")
    review.decide(add_reader_finding(review, 0, diameter_mm=6), "rejected")
    review.lock_read()
    review.reveal_cad_marks(study)
    verdicts = [review.verdict(label) for label in review.state.reviewed_findings]
    assert (verdicts, review.cad_matched_labels) == (["rejected", "undecided", "undecided"], [])


def test_second_session_waits_for_washout_in_study_and_packet(tmp_path, run_cli, monkeypatch):
    study = make_study(tmp_path, arms=[AIDED_ARM, UNAIDED_ARM], washout_days=28)
    read_session(study, "A")
    packet = create_packet(study, "A", tmp_path / "packet")
    for directory in (study.directory, packet.directory):
        status, _, error = run_cli("study", "read", directory, "--reader", "A")
        assert (status, "Session 2 opens after the washout" in error) == (2, True)
    assert "washout until" in run_cli("study", "status", study.directory)[1]

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=28, minutes=1)

    monkeypatch.setattr(session, "datetime", Later)
    assert len(ReaderSession(packet).list_pending_tasks()) == 2
    assert not open_next_case(study, "A").findings
