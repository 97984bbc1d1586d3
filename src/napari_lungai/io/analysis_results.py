"""Reading and writing the results directory of `lungai analyze`."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari_lungai.clinical.measurement import measure_nodule
from napari_lungai.core.errors import InvalidArgumentError, InvalidFileError, Refusal
from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.core.findings import DISCLAIMER, Analysis, CadMark, Finding, build_label_image
from napari_lungai.core.geometry import reorient_volume
from napari_lungai.core.provenance import SearchProvenance, SearchScope
from napari_lungai.core.scan import Scan
from napari_lungai.io.redaction import redact_warnings
from napari_lungai.io.serialization import decode_search, deserialize_finding, serialize_finding
from napari_lungai.io.tables.luna16 import write_marks
from napari_lungai.io.volumes.volume_files import write_volume

RESULT_FORMAT_VERSION = 1
MARKS_FILE = "marks.csv"
FINDINGS_FILE = "findings.json"
MASKS_FILE = "masks.nii.gz"
_FINGERPRINT_SEARCH_BYTES = 2048
"""The scan's fingerprint is stored within this many bytes of the start of findings.json."""


@dataclass(frozen=True)
class SerializedResult:
    """The contents of findings.json and masks.nii.gz, small enough to send over a network."""

    record: dict[str, Any]
    mask_file_bytes: bytes

    @property
    def scan_name(self) -> str:
        return str(self.record["scan"]["seriesuid"])

    @property
    def fingerprint(self) -> str:
        return str(self.record["scan"]["fingerprint"])


def resolve_result_directory(output_directory: Path, scan: Scan) -> Path:
    """Return the directory for the result of `scan`, or refuse if another scan's is there."""
    directory = output_directory / get_result_directory_name(scan)
    findings_path = directory / FINDINGS_FILE
    if findings_path.exists() and not _is_record_of(_read_record(findings_path), scan):
        raise Refusal(
            f"{directory} holds the results of another scan of the same name; "
            "rename this scan or choose another --out."
        )
    return directory


def get_result_directory_name(scan: Scan) -> str:
    """Return `scan.name`, after checking that it is a single, valid path component."""
    if not scan.name.strip(". ") or re.search(r"[/\\:\x00-\x1f]", scan.name):
        raise InvalidArgumentError(
            f"The scan name {scan.name!r} is not a valid directory name; rename the scan."
        )
    return scan.name


def write_result(output_directory: Path, scan: Scan, analysis: Analysis) -> Path:
    """Write `analysis` to a subdirectory named after `scan`, and return that subdirectory."""
    result = serialize_result(scan, analysis)
    directory = resolve_result_directory(output_directory, scan)
    write_serialized_result(directory, result)
    return directory


def serialize_result(scan: Scan, analysis: Analysis) -> SerializedResult:
    """Encode `analysis` for storage, with each finding measured on `scan`."""
    if analysis.fingerprint != scan.fingerprint:
        raise InvalidArgumentError(
            "The analysis is of another scan (the fingerprints differ); "
            "pass the scan that was analysed."
        )
    with TemporaryDirectory() as temporary_directory:
        masks_path = Path(temporary_directory, MASKS_FILE)
        write_label_image(masks_path, scan, analysis.findings)
        mask_file_bytes = masks_path.read_bytes()
    record = {
        "format": RESULT_FORMAT_VERSION,
        "notice": DISCLAIMER,
        "scan": {
            "seriesuid": scan.name,
            "fingerprint": scan.fingerprint,
            **describe_source_geometry(scan),
        },
        "models": dict(analysis.models),
        "search": asdict(analysis.search) if analysis.search else None,
        "seconds": dict(analysis.seconds),
        "warnings": redact_warnings(analysis.warnings),
        "findings": [_build_finding_record(scan, finding) for finding in analysis.findings],
        "unlisted_findings": [
            _build_finding_record(scan, finding) for finding in analysis.unlisted_findings
        ],
        "marks": [
            {"center_lps_mm": mark.center_lps_mm, "probability": mark.probability}
            for mark in analysis.marks
        ],
    }
    return SerializedResult(record, mask_file_bytes)


def write_serialized_result(directory: Path, result: SerializedResult) -> None:
    """Write masks.nii.gz and findings.json. A failed write keeps the earlier result.

    The presence of findings.json marks a result as complete, so that file is renamed last.
    """
    directory.mkdir(parents=True, exist_ok=True)
    record = result.record | {"scan": result.record["scan"] | {"seriesuid": directory.name}}
    with write_atomically(directory / FINDINGS_FILE) as partial_findings_path:
        partial_findings_path.write_text(json.dumps(record, indent=1), encoding="utf-8")
        with write_atomically(directory / MASKS_FILE) as partial_masks_path:
            partial_masks_path.write_bytes(result.mask_file_bytes)
            # A kill between the two renames must not pair the new masks with the old findings.
            (directory / FINDINGS_FILE).unlink(missing_ok=True)


def write_label_image(path: Path, scan: Scan, findings: Iterable[Finding]) -> None:
    """Write the masks of `findings` as one label image on the grid of the scan's source file."""
    labels = build_label_image(findings, scan.geometry)
    labels, _ = reorient_volume(labels, scan.geometry, scan.source_geometry.direction)
    write_volume(path, labels, scan.source_geometry)


def read_stored_record(directory: Path) -> dict[str, Any] | None:
    """Return the findings.json of `directory`, or None if it is missing or truncated."""
    path = directory / FINDINGS_FILE
    try:
        json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return _read_record(path)


def get_fingerprint_and_recipe(record: dict[str, Any]) -> tuple[str, str | None]:
    """Return the scan fingerprint and the recipe hash, which only a batch's results have."""
    return record["scan"]["fingerprint"], record.get("run", {}).get("recipe")


def find_result(output_directory: Path, scan: Scan) -> Analysis | None:
    """Return the stored analysis with the fingerprint of `scan`, under any scan name."""
    likely_paths = (output_directory / scan.name / FINDINGS_FILE, output_directory / FINDINGS_FILE)
    for path in chain(likely_paths, _iter_files_with_fingerprint(output_directory, scan)):
        if not path.is_file():
            continue
        record = _read_record(path)
        if not _is_record_of(record, scan):
            continue
        try:
            return _deserialize_analysis(record, scan)
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise InvalidFileError(f"{path} is damaged; analyse the scan again.") from error
    return None


def read_suspicions(output_directory: Path) -> dict[str, list[tuple[list[float], float]]]:
    """Return the (center_lps_mm, suspicion) of each stored finding, by scan name."""
    suspicions_by_scan = {}
    for path in sorted(output_directory.glob(f"*/{FINDINGS_FILE}")):
        record = _read_record(path)
        suspicions_by_scan[record["scan"]["seriesuid"]] = [
            (finding["center_lps_mm"], finding["suspicion"]) for finding in record["findings"]
        ]
    return suspicions_by_scan


def collect_marks(output_directory: Path) -> list[str | None]:
    """Write marks.csv from every result in `output_directory`, and return their recipe hashes."""
    recipe_hashes = []

    def iter_marks() -> Iterator[tuple[str, CadMark]]:
        for directory in sorted(output_directory.iterdir()):
            record = read_stored_record(directory)
            if record is None:
                continue
            _, recipe_hash = get_fingerprint_and_recipe(record)
            recipe_hashes.append(recipe_hash)
            for mark in _deserialize_marks(record):
                yield record["scan"]["seriesuid"], mark

    write_marks(output_directory / MARKS_FILE, iter_marks())
    return recipe_hashes


def describe_source_geometry(scan: Scan) -> dict[str, Any]:
    """Return the grid of the scan's source file: x, y, z order, LPS millimetres."""
    geometry = scan.source_geometry
    return {
        "size": geometry.size_xyz,
        "spacing": geometry.spacing_xyz_mm,
        "origin": geometry.origin_lps_mm,
        "direction": geometry.direction,
    }


def _is_record_of(record: dict[str, Any], scan: Scan) -> bool:
    return bool(record["scan"]["fingerprint"] == scan.fingerprint)


def _iter_files_with_fingerprint(output_directory: Path, scan: Scan) -> Iterator[Path]:
    for path in output_directory.glob(f"*/{FINDINGS_FILE}"):
        with path.open("rb") as stream:
            if scan.fingerprint.encode() in stream.read(_FINGERPRINT_SEARCH_BYTES):
                yield path


def _deserialize_analysis(record: dict[str, Any], scan: Scan) -> Analysis:
    findings = tuple(map(deserialize_finding, record["findings"]))
    unlisted_findings = tuple(map(deserialize_finding, record.get("unlisted_findings", ())))
    for finding in findings + unlisted_findings:
        if not scan.geometry.contains_points(finding.mask.points_lps_mm).all():
            raise ValueError(f"the mask of finding {finding.label} lies outside the scan")
    return Analysis(
        fingerprint=scan.fingerprint,
        findings=findings,
        marks=_deserialize_marks(record),
        models=record["models"],
        seconds=record["seconds"],
        warnings=redact_warnings(record["warnings"]),
        unlisted_findings=unlisted_findings,
        search=_deserialize_search(record),
    )


def _deserialize_marks(record: dict[str, Any]) -> tuple[CadMark, ...]:
    return tuple(CadMark(mark["center_lps_mm"], mark["probability"]) for mark in record["marks"])


def _deserialize_search(record: dict[str, Any]) -> SearchProvenance | None:
    if "search" in record:
        return decode_search(record["search"]) if record["search"] else None
    # Version 0.1.0 stored no provenance. Only a search timed a stage named "lungs".
    if "lungs" in record["seconds"]:
        return SearchProvenance(SearchScope.UNRECORDED)
    return SearchProvenance(SearchScope.POINTS)


def _build_finding_record(scan: Scan, finding: Finding) -> dict[str, Any]:
    return {
        "label": finding.label,
        "center_lps_mm": [round(value, 3) for value in finding.center_lps_mm],
        "diameter_mm": finding.measurements["diameter_mm"],
        **measure_nodule(scan, finding).dump_known_fields(),
        **serialize_finding(finding),
    }


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        is_valid = record["format"] == RESULT_FORMAT_VERSION and "fingerprint" in record["scan"]
    except (ValueError, KeyError, TypeError):
        is_valid = False
    if not is_valid:
        raise InvalidFileError(f"{path} is damaged or from a newer version; move it away.")
    return record
