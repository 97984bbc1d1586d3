"""The creation of a study directory from a protocol."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari_lungai.core.errors import InvalidArgumentError, Refusal
from napari_lungai.core.filesystem.atomic_write import sync_directory, write_atomically
from napari_lungai.core.formatting import format_count
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.io.scan_loader import open_scan
from napari_lungai.io.tables.table import read_table, write_table
from napari_lungai.reader_study.external_reference import ExternalReference
from napari_lungai.reader_study.plan import StudyCase, StudyPlan, shuffle_by_hash
from napari_lungai.reader_study.protocol import StudyProtocol
from napari_lungai.reader_study.records.journal import StudyCreated
from napari_lungai.reader_study.reference_check import ReferenceCheckCase, check_reference_positions
from napari_lungai.reader_study.setup.scan_intake import (
    AnalyzeFunction,
    CopiedScan,
    copy_scan,
    resolve_scan_paths,
)
from napari_lungai.reader_study.study import (
    KEY_COLUMNS,
    KEY_FILE,
    PROTOCOL_FILE,
    CaseIdentity,
    ReaderStudy,
    check_directory_empty,
    is_study_directory,
)

_WORK_DIRECTORY_NAME = ".setting-up"
_WARNINGS_COLUMN = "warnings"
_MIN_PSEUDONYM_DIGITS = 3
_PROTOCOL_HEADER = "# A record of the protocol as it was frozen. Editing it changes nothing.\n\n"


def create_reader_study(
    protocol: StudyProtocol,
    base_directory: Path,
    output_directory: Path,
    analyze: AnalyzeFunction | None,
    progress: Progress = NO_PROGRESS,
    import_readings: Callable[[ReaderStudy], object] | None = None,
) -> ReaderStudy:
    """Copy and analyze the protocol's scans, whose paths are relative to `base_directory`.

    Repeating an interrupted call resumes it. `import_readings` runs before the study is complete.
    """
    work_directory = output_directory / _WORK_DIRECTORY_NAME
    is_resumed = work_directory.is_dir() and not is_study_directory(output_directory)
    if not is_resumed:
        check_directory_empty(output_directory, "study")
    listed = resolve_scan_paths(protocol.scans, base_directory, output_directory)
    practice = resolve_scan_paths(protocol.practice, base_directory, output_directory)
    case_paths = [path for resolved, path in listed.items() if resolved not in practice]
    if not case_paths:
        raise InvalidArgumentError(
            "The protocol has no scans but for practice; list some under scans."
        )
    reference = ExternalReference.from_rule(protocol.truth, base_directory)

    work_directory.mkdir(parents=True, exist_ok=True)
    paths = [*case_paths, *practice.values()]
    copies = _copy_scans(paths, work_directory, protocol, analyze, progress)
    digit_count = max(_MIN_PSEUDONYM_DIGITS, len(str(len(case_paths))))
    copies_by_case = _assign_case_names(copies, len(case_paths), protocol.seed, digit_count)
    identities = _build_identities(copies_by_case, digit_count)
    if reference:
        reference = reference.map_to_cases(identities)
        _check_reference(reference, copies_by_case, work_directory)
        reference.write_tables(output_directory)

    study = _populate_study_directory(output_directory, protocol, copies_by_case)
    # Warnings can quote a series description, so they go in the key and not the audit trail.
    rows = ((*row, " ".join(copies_by_case[row.case].warnings)) for row in identities)
    write_table(output_directory / KEY_FILE, (*KEY_COLUMNS, _WARNINGS_COLUMN), rows)
    with write_atomically(output_directory / PROTOCOL_FILE) as temporary_path:
        temporary_path.write_text(_PROTOCOL_HEADER + protocol.to_toml(), encoding="utf-8")
    if import_readings:
        import_readings(study)
    study.append_journal_event(
        StudyCreated(case_count=len(case_paths), practice_count=len(practice))
    )
    study.write_plan()
    shutil.rmtree(work_directory)
    return study


def summarize_study_setup(study: ReaderStudy) -> list[str]:
    """Return the counts and scan warnings that a coordinator should check before reading starts."""
    protocol = study.protocol
    case_names = {case.name for case in study.scored_cases}
    counts = {"case": len(case_names), "reader": len(protocol.readers), "arm": len(protocol.arms)}
    counts_text = ", ".join(format_count(count, noun) for noun, count in counts.items())
    lines = [f"{study.directory}: {counts_text}."]
    if protocol.truth.reference:
        nodules = ExternalReference.from_directory(study.directory).nodules
        diseased_count = len(case_names.intersection(nodules.scan_names))
        lines.append(
            f"The reference has nodules in {diseased_count:,} of them; any other is normal."
        )
    table = read_table(study.directory / KEY_FILE, ("source", _WARNINGS_COLUMN))
    rows = zip(table.get_texts("source"), table.cells[_WARNINGS_COLUMN], strict=True)
    return lines + [f"{source}: {warnings}" for source, warnings in rows if warnings]


def _copy_scans(
    paths: list[Path],
    work_directory: Path,
    protocol: StudyProtocol,
    analyze: AnalyzeFunction | None,
    progress: Progress,
) -> list[CopiedScan]:
    """Copy each scan; raise `Refusal` for duplicates or for results of different weights."""
    if not protocol.model:
        analyze = None
    silent_progress = Progress(cancel=progress.cancel)
    copies: dict[str, CopiedScan] = {}
    for number, path in enumerate(paths, 1):
        progress(f"Scan {number} of {len(paths)}", (number - 1) / len(paths))
        # The last is always analyzed, to compare an interrupted run's weights with the current.
        reuse = number < len(paths)
        copy = copy_scan(path, work_directory, protocol, analyze, silent_progress, reuse)
        if duplicate := copies.get(copy.fingerprint):
            raise Refusal(f"{duplicate.source_path} and {path} are the same scan; remove one.")
        copies[copy.fingerprint] = copy
    model_sets = [copy.cad_results["models"] for copy in copies.values() if copy.cad_results]
    if any(checksums != model_sets[0] for checksums in model_sets):
        raise Refusal(
            "The scans' findings come from different weights; start in a new directory, with the "
            "same models and results for all."
        )
    return list(copies.values())


def _assign_case_names(
    copies: list[CopiedScan], case_count: int, seed: int, digit_count: int
) -> dict[str, CopiedScan]:
    """Name the first `case_count` copies as cases, and the rest as practice cases."""
    cases_by_fingerprint = {copy.fingerprint: copy for copy in copies[:case_count]}
    copies_by_case = {}
    # Shuffled, because the order of files often separates diseased from normal cases.
    for number, fingerprint in enumerate(shuffle_by_hash(cases_by_fingerprint, seed), 1):
        copies_by_case[f"case-{number:0{digit_count}}"] = cases_by_fingerprint[fingerprint]
    for number, copy in enumerate(copies[case_count:], 1):
        copies_by_case[f"practice-{number:0{digit_count}}"] = copy
    return copies_by_case


def _build_identities(
    copies_by_case: dict[str, CopiedScan], digit_count: int
) -> list[CaseIdentity]:
    patient_numbers: dict[str, int] = {}
    identities = []
    for name, copy in copies_by_case.items():
        number = patient_numbers.setdefault(copy.patient, len(patient_numbers) + 1)
        pseudonym = f"patient-{number:0{digit_count}}"
        identities.append(CaseIdentity(name, copy.seriesuid, pseudonym, copy.source_path))
    return identities


def _check_reference(
    reference: ExternalReference, copies_by_case: dict[str, CopiedScan], work_directory: Path
) -> None:
    cases = {
        name: ReferenceCheckCase(
            seriesuid=copy.seriesuid,
            geometry=copy.geometry,
            load_scan=partial(open_scan, copy.get_scan_path(work_directory)),
            cad_results=copy.cad_results,
        )
        for name, copy in copies_by_case.items()
    }
    check_reference_positions(reference, cases)


def _populate_study_directory(
    output_directory: Path, protocol: StudyProtocol, copies_by_case: dict[str, CopiedScan]
) -> ReaderStudy:
    """Write the CAD results and move the scans out of the work directory."""
    cad_contents = {
        name: json.dumps(copy.cad_results).encode()
        for name, copy in copies_by_case.items()
        if copy.cad_results
    }
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in cad_contents.items()}
    cases = [
        StudyCase(
            name=name,
            fingerprint=copy.fingerprint,
            geometry=copy.geometry,
            source_geometry=copy.source_geometry,
            cad_results_sha256=checksums.get(name),
        )
        for name, copy in copies_by_case.items()
    ]
    plan = StudyPlan(id=uuid.uuid4().hex, protocol=protocol, cases=cases)
    study = ReaderStudy(output_directory, plan)
    for name, content in cad_contents.items():
        path = study.get_cad_results_path(name)
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    scan_directory = study.get_scan_path(cases[0].name).parent
    scan_directory.mkdir(exist_ok=True)
    for name, copy in copies_by_case.items():
        copy_path = copy.get_scan_path(output_directory / _WORK_DIRECTORY_NAME)
        copy_path.replace(study.get_scan_path(name))
    sync_directory(scan_directory)
    return study
