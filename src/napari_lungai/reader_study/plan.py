"""The schema of `study.json`: a study's cases, and the order in which each reader gets them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, TypeVar

from pydantic import StringConstraints

from napari_lungai.core.geometry import Geometry
from napari_lungai.reader_study.protocol import StudyArm, StudyProtocol
from napari_lungai.review.events import StoredRecord, store_as

_ItemT = TypeVar("_ItemT")


class StudyCase(StoredRecord):
    """One scan of a study, under its pseudonym."""

    name: Annotated[str, StringConstraints(pattern=r"^(case|practice)-\d+$")]
    fingerprint: str
    geometry: Annotated[Geometry, store_as("grid")]
    source_geometry: Annotated[Geometry, store_as("source_grid")]
    """The grid of the source file, before reorientation."""
    cad_results_sha256: Annotated[str | None, store_as("model_sha256")] = None
    """The checksum that freezes the model's findings; None if the directory has none."""

    @property
    def is_practice(self) -> bool:
        return self.name.startswith("practice")

    @property
    def has_cad_results(self) -> bool:
        return self.cad_results_sha256 is not None

    def count_reads(self, arm: StudyArm) -> int:
        """Return how many reads are due in `arm`: only the first if CAD marks are withheld."""
        return len(arm.read_names) if self.has_cad_results else 1


@dataclass(frozen=True)
class ReadingTask:
    """One case in one arm. A packet stores the fields under these names."""

    session: int
    arm: StudyArm
    case: str
    title: str
    """The position in the session, which is all that the reader sees of the case's identity."""


class ReaderPacket(StoredRecord):
    """The schedule of a packet, which lacks the data to derive it."""

    reader: str
    tasks: list[ReadingTask]
    opens_at: Annotated[datetime | None, store_as("opens")]
    """The end of the washout, if there is one."""
    packed_at: Annotated[datetime, store_as("packed")]


class StudyPlan(StoredRecord):
    """Everything that is fixed when a study or a packet is created."""

    format: Literal[1] = 1
    id: str
    protocol: StudyProtocol
    cases: list[StudyCase]
    packet: ReaderPacket | None = None

    def list_tasks(self, reader: str) -> list[ReadingTask]:
        """Return the tasks in order. Each session has every case once, each time in another arm.

        The practice cases precede the reader's first block in each arm.
        """
        if self.packet:
            return self.packet.tasks
        practice_names = [case.name for case in self.cases if case.is_practice]
        scored_count = len(self.cases) - len(practice_names)
        practiced_arms: set[StudyArm] = set()
        tasks = []
        for session in range(1, len(self.protocol.arms) + 1):
            case_number = 0
            for arm, case_names in self._assign_case_blocks(reader, session):
                if arm not in practiced_arms:
                    practiced_arms.add(arm)
                    for number, name in enumerate(practice_names, 1):
                        title = f"Practice {number} of {len(practice_names)}"
                        tasks.append(ReadingTask(session, arm, name, title))
                for name in shuffle_by_hash(case_names, self.protocol.seed, reader, session):
                    case_number += 1
                    title = f"Case {case_number} of {scored_count}"
                    tasks.append(ReadingTask(session, arm, name, title))
        return tasks

    def _assign_case_blocks(self, reader: str, session: int) -> list[tuple[StudyArm, list[str]]]:
        """Return each block's arm and cases, from a Latin square over sessions and readers."""
        protocol = self.protocol
        arm_count = len(protocol.arms)
        case_names = [case.name for case in self.cases if not case.is_practice]
        arm_offset = session - 1
        if protocol.crossover != "none":
            arm_offset += shuffle_by_hash(protocol.readers, protocol.seed).index(reader)
        block_count = arm_count if protocol.crossover == "cases" else 1
        return [
            (protocol.arms[(arm_offset + block) % arm_count], case_names[block::block_count])
            for block in range(min(block_count, len(case_names)))
        ]


def shuffle_by_hash(items: Iterable[_ItemT], *seed: object) -> list[_ItemT]:
    """Return `items` in a pseudorandom order that no version of Python or NumPy changes."""
    return sorted(items, key=lambda item: hashlib.sha256(f"{seed} {item}".encode()).digest())
