"""LIDC-IDRI's annotations as a finished study with four readers."""

import filecmp
from pathlib import Path

from napari_lungai.core.errors import InvalidFileError, NotFoundError, Refusal
from napari_lungai.core.findings import Finding
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.io.annotations.lidc_xml import (
    MAX_RATING_BY_CHARACTERISTIC,
    LidcAnnotation,
    read_annotated_series_uid,
    read_reading_sessions,
)
from napari_lungai.io.volumes.volume_files import get_volume_suffix
from napari_lungai.reader_study.blinded_review import build_locked_mark
from napari_lungai.reader_study.protocol import (
    AnswerValue,
    ArmKind,
    ReferenceRule,
    StudyArm,
    StudyProtocol,
    StudyQuestion,
)
from napari_lungai.reader_study.records.read_events import ReadLocked
from napari_lungai.reader_study.setup.scan_intake import AnalyzeFunction
from napari_lungai.reader_study.setup.study_builder import create_reader_study
from napari_lungai.reader_study.study import CaseIdentity, ReaderStudy
from napari_lungai.review import events
from napari_lungai.review.event_store import ScanEventLog
from napari_lungai.review.state import ReviewState
from napari_lungai.review.verdict import Verdict

LIDC_READERS = tuple(f"LIDC {number}" for number in range(1, 5))
_LIDC_ARM = StudyArm(name="LIDC", kind=ArmKind.UNAIDED)
_NOMINAL_CHARACTERISTICS = ("internalStructure", "calcification")
_ATTRIBUTION = (
    "From LIDC-IDRI (Armato et al., Medical Physics 38, 2011; CC BY 3.0). A reader's number is "
    "their place in each file, and not the same radiologist from scan to scan."
)


def import_lidc(
    scans_path: Path,
    xml_directory: Path,
    output_directory: Path,
    analyze: AnalyzeFunction | None,
    progress: Progress = NO_PROGRESS,
) -> tuple[ReaderStudy, list[str]]:
    """Create the study with LUNA16's reference rule; return it and the unannotated series UIDs."""
    xml_paths = _index_xml_by_series(xml_directory, progress)
    protocol = StudyProtocol(
        title="LIDC-IDRI",
        instructions=_ATTRIBUTION,
        scans=(str(scans_path),),
        readers=LIDC_READERS,
        arms=(_LIDC_ARM,),
        confidence=False,
        model=analyze is not None,
        questions=tuple(map(_build_question, MAX_RATING_BY_CHARACTERISTIC)),
        truth=ReferenceRule(votes=3, exclude_votes=1),
    )

    def import_readings(study: ReaderStudy) -> None:
        annotated = [row for row in study.identities.values() if row.seriesuid in xml_paths]
        if not annotated:
            raise NotFoundError(
                f"No file in {xml_directory} annotates one of the scans; check the XML directory."
            )
        for index, identity in enumerate(annotated):
            progress("Reading the annotations", index / len(annotated))
            _import_case(study, identity, xml_paths[identity.seriesuid])

    study = create_reader_study(
        protocol, Path(), output_directory, analyze, progress, import_readings
    )
    series_uids = [identity.seriesuid for identity in study.identities.values()]
    return study, [uid for uid in series_uids if uid not in xml_paths]


def _build_question(characteristic: str) -> StudyQuestion:
    max_rating = MAX_RATING_BY_CHARACTERISTIC[characteristic]
    if characteristic in _NOMINAL_CHARACTERISTICS:
        choices = tuple(str(rating) for rating in range(1, max_rating + 1))
        return StudyQuestion(name=characteristic, per="finding", optional=True, choices=choices)
    return StudyQuestion(name=characteristic, per="finding", optional=True, range=(1, max_rating))


def _index_xml_by_series(directory: Path, progress: Progress) -> dict[str, Path]:
    """Return the XML file of each series UID. Identical duplicates are tolerated."""
    paths_by_uid: dict[str, Path] = {}
    paths = sorted(directory.rglob("[!.]*.[xX][mM][lL]"))
    for index, path in enumerate(paths):
        progress("Listing the annotations", index / len(paths))
        if uid := read_annotated_series_uid(path):
            first_path = paths_by_uid.setdefault(uid, path)
            if not filecmp.cmp(first_path, path, shallow=False):
                raise Refusal(
                    f"{first_path} and {path} annotate the same scan; keep the one to use."
                )
    if not paths_by_uid:
        raise NotFoundError(f"{directory} holds none of LIDC's XML files; give their directory.")
    return paths_by_uid


def _import_case(study: ReaderStudy, identity: CaseIdentity, xml_path: Path) -> None:
    case = study.cases[identity.case]
    # Contours are DICOM pixel indices. A volume file may have been flipped during conversion, so
    # the canonical orientation stands in for that of the lost DICOM series.
    is_volume_file = get_volume_suffix(Path(identity.source_path))
    geometry = case.geometry if is_volume_file else case.source_geometry
    sessions = read_reading_sessions(xml_path, geometry)
    if len(sessions) > len(LIDC_READERS):
        raise InvalidFileError(
            f"{xml_path} has {len(sessions)} readers, above the limit of {len(LIDC_READERS)}; "
            "move it away."
        )
    for reader, annotations in zip(LIDC_READERS, sessions, strict=False):
        with study.get_event_store(reader, _LIDC_ARM).open_scan_log(case.fingerprint) as log:
            if not log.read_rows():  # a resumed import may have stored this reading already
                _append_annotation_events(log, annotations)


def _append_annotation_events(log: ScanEventLog, annotations: list[LidcAnnotation]) -> None:
    """Append the events of an equivalent locked read. A point without contours is unsure."""
    for label, annotation in enumerate(annotations, 1):
        finding = Finding.from_mask(annotation.mask, label)
        log.append_payload(events.FindingAdded(label=label, finding=finding, model_checksums={}))
        if annotation.point_type:
            changes = events.NoteChanges(comment=annotation.point_type)
            log.append_payload(events.VerdictSet(label=label, verdict=Verdict.UNSURE))
            log.append_payload(events.NoteChanged(label=label, changes=changes))
    entries = ReviewState(log.read_events_after(0)).reviewed_findings.values()
    marks = [
        build_locked_mark(entry, _convert_ratings(annotation), is_cad_matched=False)
        for entry, annotation in zip(entries, annotations, strict=True)
    ]
    log.append_payload(ReadLocked(seconds=0, answers={}, marks=marks))


def _convert_ratings(annotation: LidcAnnotation) -> dict[str, AnswerValue]:
    return {
        name: str(rating) if name in _NOMINAL_CHARACTERISTICS else float(rating)
        for name, rating in annotation.ratings.items()
    }
