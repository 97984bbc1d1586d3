"""The locked reads of a study, which are the only reader input to its analysis."""

from collections.abc import Iterator
from typing import NamedTuple

from napari_lungai.reader_study.protocol import AnswerValue, ArmKind, StudyArm
from napari_lungai.reader_study.records.read_events import LockedMark, ReadLocked
from napari_lungai.reader_study.study import ReaderStudy

__all__ = ["LockedMark", "LockedRead", "ReadKey", "load_locked_reads"]


class ReadKey(NamedTuple):
    """The leading columns of every row of ratings. Each read name is an arm to the statistics."""

    arm: str
    reader: str
    case: str


class LockedRead(NamedTuple):
    """One reader's finished read of one case."""

    name: str
    """One of `StudyArm.read_names`."""
    reader: str
    case: str
    is_aided: bool
    locked_at: str
    seconds: float
    answers: dict[str, AnswerValue]
    marks: list[LockedMark]

    @property
    def key(self) -> ReadKey:
        return ReadKey(self.name, self.reader, self.case)


def load_locked_reads(study: ReaderStudy) -> dict[str, list[LockedRead]]:
    """Return the locked reads by case name, without the practice cases."""
    reads_by_case: dict[str, list[LockedRead]] = {case.name: [] for case in study.scored_cases}
    for reader in study.protocol.readers:
        for arm in study.protocol.arms:
            for read in _iter_locked_reads(study, reader, arm):
                reads_by_case[read.case].append(read)
    return reads_by_case


def _iter_locked_reads(study: ReaderStudy, reader: str, arm: StudyArm) -> Iterator[LockedRead]:
    rows_by_scan = study.get_event_store(reader, arm).read_rows_by_scan(ReadLocked.kind)
    for case in study.scored_cases:
        rows = rows_by_scan.get(case.fingerprint, [])
        for read_name, row in zip(arm.read_names, rows, strict=False):
            lock = ReadLocked.from_json(row.data_json)
            yield LockedRead(
                name=read_name,
                reader=reader,
                case=case.name,
                is_aided=arm.kind is not ArmKind.UNAIDED and read_name == arm.name,
                locked_at=row.time,
                seconds=lock.seconds,
                answers=lock.answers,
                marks=lock.marks,
            )
