"""Crashes and failing disks, met as a reader in a study meets them."""

import os
import random
import shutil
import signal
import tempfile
import time
from itertools import count
from pathlib import Path

import pytest

from napari_lungai.core.errors import Refusal
from napari_lungai.reader_study.blinded_review import BlindedReview
from napari_lungai.reader_study.completion import summarize_study_status
from napari_lungai.reader_study.session import ReaderSession
from napari_lungai.reader_study.study import ReaderStudy
from support.study_factory import AIDED_ARM, make_study, open_next_case

resource = pytest.importorskip("resource", reason="needs fork and POSIX limits")
NOBODY_UID = 65534
KILLS_PER_READER = 10


def fork_child(function):
    """Run `function(emit_line)` in a child; return its PID and a file of the emitted lines."""
    reading, write_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            function(lambda line: os.write(write_end, f"{line}\n".encode()))
        except BaseException as error:
            os.write(write_end, f"{type(error).__name__}: {error}\n".encode())
        finally:
            os._exit(0)
    os.close(write_end)
    return child, os.fdopen(reading)


def read_child_output(function):
    child, lines = fork_child(function)
    with lines:
        output = lines.read().splitlines()
    os.waitpid(child, 0)
    return output


def list_comments(review):
    return [event.data["changes"]["comment"] for event in review.events if event.kind == "note"]


@pytest.fixture
def study(tmp_path):
    return make_study(
        tmp_path, case_count=1, arms=[AIDED_ARM], readers=[f"R{number}" for number in range(20)]
    )


@pytest.mark.parametrize("kill_count", [40, pytest.param(200, marks=pytest.mark.large)])
def test_store_after_random_kills_keeps_confirmed_decisions(study, kill_count):
    rng, scan = random.Random(0), study.load_scan("case-001")
    for reader in study.protocol.readers[: kill_count // KILLS_PER_READER]:
        task, confirmed = study.get_pending_session(reader).tasks[0], []

        def decide(emit_line, reader=reader, task=task):
            emit_line("started")
            session = ReaderSession(study, reader)  # a killed process must release its lock
            review = BlindedReview(study, session.reader, task, scan)
            while True:
                review.decide(1, "rejected" if review.verdict(1) == "accepted" else "accepted")
                event = review.events[-1]
                emit_line(f"{event.id} {event.time} {event.data['verdict']}")

        for _ in range(KILLS_PER_READER):
            child, lines = fork_child(decide)
            with lines:
                output = [lines.readline() for _ in range(rng.randint(1, 4))]
                time.sleep(rng.uniform(0, 0.006))
                os.kill(child, signal.SIGKILL)
                assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGKILL, output
                confirmed += "".join([*output[1:], lines.read()]).splitlines()
        assert confirmed
        for _ in ("the file", "its spare copy"):
            events = BlindedReview(study, reader, task, scan).events
            assert set(confirmed) <= {
                f"{event.id} {event.time} {event.data.get('verdict')}" for event in events
            }
            study.get_event_store(reader, task.arm).path.write_bytes(b"")
            with pytest.raises(Refusal, match="restored"):
                BlindedReview(study, reader, task, scan)


def test_decide_on_full_disk_is_refused_and_keeps_earlier_decisions(study):
    review = open_next_case(study, "R0")

    def fill_disk(emit_line):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        size_limit = review.store.path.stat().st_size + 30_000
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
        for step in count():
            review.comment(1, f"{step} {'x' * 5000}")
            emit_line(step)

    *saved, refusal = read_child_output(fill_disk)
    assert refusal.startswith("Refusal") and "the disk is full" in refusal
    review.reload_events()
    assert saved and [text.split()[0] for text in list_comments(review)] == saved
    review.decide(1, "accepted")
    assert open_next_case(study, "R0").verdict(1) == "accepted"


def test_store_in_read_only_directory_refuses_writes_and_allows_reads(study):
    open_next_case(study, "R0").decide(1, "accepted")
    with tempfile.TemporaryDirectory() as directory:  # unlike tmp_path, other users can enter it
        copy = ReaderStudy.from_directory(
            shutil.copytree(study.directory, Path(directory, "study"))
        )
        review = open_next_case(copy, "R0")
        for path in [Path(directory), *Path(directory).rglob("*")]:
            path.chmod(0o555)

        def attempt_write(emit_line):
            if os.getuid() == 0:  # to whom nothing is read-only
                os.setuid(NOBODY_UID)
            for step in (lambda: ReaderSession(copy, "R0"), lambda: review.decide(2, "rejected")):
                with pytest.raises(Refusal) as refusal:
                    step()
                emit_line(refusal.value)
            emit_line(summarize_study_status(copy)["readers"][0]["next"])

        initial, midway, status = read_child_output(attempt_write)
        assert "read-only" in initial and "the folder is read-only" in midway
        assert status == "session 1, case 1 of 1"
        for path in [Path(directory), *Path(directory).rglob("*")]:
            path.chmod(0o755)
        assert [open_next_case(copy, "R0").verdict(label) for label in (1, 2)] == [
            "accepted",
            "undecided",
        ]


def test_session_in_second_window_is_refused_and_overwrites_nothing(study, run_cli):
    first = ReaderSession(study, "R0")
    status, _, error = run_cli("study", "read", study.directory, "--reader", "r0")
    assert (status, "open in another window" in error) == (2, True)
    ReaderSession(study, "R1").close()
    first.close()
    ReaderSession(study, "R0").close()

    first_window, second_window = open_next_case(study, "R0"), open_next_case(study, "R0")
    first_window.decide(1, "rejected")
    second_window.decide(2, "rejected")
    first_window.lock_read()
    with pytest.raises(Refusal, match="locked"):
        second_window.decide(1, "accepted")


@pytest.mark.parametrize("kept", [0, 7, 60, 4096, 9000, -4096, -1, None])
def test_store_truncated_or_deleted_is_named_and_restored(study, kept):
    review = open_next_case(study, "R0")
    texts = [f"{step} {'x' * 2000}" for step in range(8)]
    for text in texts:
        review.comment(1, text)
    file = review.store.path
    if kept is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(Refusal, match=f"{file.name} was cut short"):
        summarize_study_status(study)
    assert list_comments(open_next_case(study, "R0")) == texts


def test_spare_truncated_is_rewritten_unless_store_is_truncated_too(study):
    review = open_next_case(study, "R0")
    store = review.store
    for kept in (0, 5000, 8192):
        store.backup_path.write_bytes(store.backup_path.read_bytes()[:kept])
        review.comment(1, str(kept))
        store.path.write_bytes(b"")
        with pytest.raises(Refusal, match="restored"):
            review.reload_events()
    assert list_comments(open_next_case(study, "R0")) == ["0", "5000", "8192"]
    for file in (store.path, store.backup_path):
        file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(Refusal, match="no whole spare"):
        open_next_case(study, "R0")
    assert store.path.stat().st_size == 5000


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("study.json", "cut short"),
        ("model/case-001.json", "cut short"),
        ("scans/case-001.nrrd", "truncated"),
    ],
)
def test_study_file_truncated_is_named_in_refusal(study, name, cause):
    file = study.directory / name
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(Refusal, match=f"{file.name} is .*{cause}"):
        open_next_case(ReaderStudy.from_directory(study.directory), "R0")
