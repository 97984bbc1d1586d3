"""Opens real scans after seeded corruption, under limits on memory and CPU time.

Usage: `corrupt_inputs.py CASES_DIRECTORY WORK_DIRECTORY ROUND_COUNT`. Prints a JSON list with the
corruption and the outcome of each round.
"""

import json
import resource
import shutil
import signal
import struct
import sys
from pathlib import Path

import numpy as np
import pydicom

from napari_lungai import Refusal, open_scan
from napari_lungai.io.volumes.volume_files import write_volume

MEMORY_LIMIT_BYTES = 2 * 2**30
CPU_LIMIT_SECONDS = 5
INVALID_TAG_VALUES = {
    "Rows": [0, 1, 256, 65535],
    "Columns": [0, 511, 65535],
    "BitsAllocated": [0, 1, 8, 64],
    "BitsStored": [0, 99],
    "SamplesPerPixel": [0, 3],
    "PixelRepresentation": [7],
    "NumberOfFrames": [2, 2**31 - 1],
    "PixelSpacing": [[0, 0], [-1, 1], [1e8, 1e8], [1], None],
    "ImagePositionPatient": [[0, 0], [1e30, 0, 0], [0, 0, 1e7], None],
    "ImageOrientationPatient": [[0] * 6, [1, 0, 0, 1, 0, 0], [1, 0, 0], None],
    "RescaleSlope": [0, 1e30, None],
    "RescaleIntercept": [1e30, None],
    "SliceThickness": [0, -1, 1e30],
    "Modality": ["MR", "PT", None],
    "SeriesInstanceUID": [None],
    "PixelData": [b"", b"ab"],
}
# Byte patterns, each with the distance from its start to the size field that follows it.
LITTLE_ENDIAN_SIZE_OFFSETS = {
    b"\xe0\x7f\x10\x00": 8,  # Pixel Data
    b"\x28\x00\x30\x00": 6,  # Pixel Spacing
    b"\x08\x00\x08\x00": 6,  # Image Type
}
BIG_ENDIAN_SIZE_OFFSETS = {b"\x7f\xe0\x00\x10": 8, b"\x00\x28\x00\x30": 6}
JPEG_SIZE_OFFSETS = {b"\xff\xc3\x00": 5, b"\xff\xf7\x00": 5, b"\xff\x4f\xff\x51": 10}
MAX_HEADER_BYTES = 9000
NIFTI_SHAPE_OFFSET = 42


def truncate_file(paths, rng):
    path = rng.choice(paths)
    data = path.read_bytes()
    max_length = rng.choice([200, 3000, len(data) - 16])
    path.write_bytes(data[: rng.integers(max_length)])
    return "truncation"


def set_invalid_tag(paths, rng):
    keyword = rng.choice(list(INVALID_TAG_VALUES))
    values = INVALID_TAG_VALUES[keyword]
    value = values[rng.integers(len(values))]
    target_paths = paths if rng.random() < 0.4 else [rng.choice(paths)]
    for path in target_paths:
        dataset = pydicom.dcmread(path)
        if keyword == "PixelData" and dataset.file_meta.TransferSyntaxUID.is_compressed:
            return "none"  # pydicom writes only valid encapsulated data
        setattr(dataset, keyword, value)
        dataset.save_as(path)
    return str(keyword)


def corrupt_size_field(paths, rng):
    """Corrupt an element's length, a compressed frame's shape, or a volume's shape."""
    path = rng.choice(paths)
    data = bytearray(path.read_bytes())
    size_offsets = BIG_ENDIAN_SIZE_OFFSETS if "big" in path.name else LITTLE_ENDIAN_SIZE_OFFSETS
    if "jpeg" in path.name:
        size_offsets = size_offsets | JPEG_SIZE_OFFSETS
    offsets = [
        data.find(pattern) + distance
        for pattern, distance in size_offsets.items()
        if pattern in data[:MAX_HEADER_BYTES]
    ]
    if path.suffix in (".nrrd", ".mha"):
        data = data.replace(b"512 512 4", rng.choice([b"9999 9999 9999", b"1024 1024 999"]))
    else:
        is_nifti = path.suffix == ".nii"
        offset = NIFTI_SHAPE_OFFSET if is_nifti else rng.choice(offsets or [len(data) // 2])
        data[offset : offset + 4] = struct.pack("<I", rng.choice([0x7FFF7FFF, 0xFFFFFFF0]))
    path.write_bytes(data)
    return "size field"


def generate_sources(cases_directory, work_directory):
    """Yield a series of four real slices, one slice in each encoding, and volume files."""
    series_directory = work_directory / "series"
    series_directory.mkdir()
    for name in ("000080", "000061", "000041", "000003"):
        shutil.copy(cases_directory / "ct" / f"{name}.dcm", series_directory)
    yield from [series_directory] * 6  # the most common input gets the most rounds
    for path in sorted(cases_directory.rglob("*.dcm")):
        if "lossless" in path.name or path.stem in ("rle", "deflate", "explicit_big"):
            slice_directory = work_directory / path.stem
            slice_directory.mkdir()
            shutil.copy(path, slice_directory)
            yield slice_directory
    scan = open_scan(series_directory)
    for suffix in (".nii", ".nii.gz", ".nrrd", ".mha"):
        write_volume(work_directory / f"ct{suffix}", scan.hu, scan.geometry)
        yield work_directory / f"ct{suffix}"
    yield Path(shutil.make_archive(work_directory / "ct", "zip", series_directory))


def classify_outcome(path, expected_scan):
    """Return "refused", "correct", "wrong", or the text of a malformed refusal.

    A correct scan has the true voxels at their true positions. It may lack an end slice if it has
    a warning.
    """
    try:
        scan = open_scan(path)
    except Refusal as refusal:
        has_cause_and_action = "; " in str(refusal) and "\n" not in str(refusal)
        return "refused" if has_cause_and_action else repr(refusal)
    corners_lps_mm = scan.geometry.to_lps_mm([(0, 0, 0), np.subtract(scan.hu.shape, 1)])
    box = expected_scan.geometry.compute_bounding_box(corners_lps_mm, margin_mm=0)
    is_correct = (
        np.array_equal(scan.hu, expected_scan.hu[box])
        and expected_scan.geometry.contains_points(corners_lps_mm).all()
        and (scan.hu.shape == expected_scan.hu.shape or scan.warnings)
    )
    return "correct" if is_correct else "wrong"


def limit_additional_memory(byte_count):
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + byte_count, used_bytes + byte_count))


def run_round(source_path, expected_scan, copy_directory, seed=None):
    """Open a copy of `source_path` after the corruption that `seed` selects, or intact."""
    copy_directory.mkdir()
    source_paths = sorted(source_path.iterdir()) if source_path.is_dir() else [source_path]
    paths = [Path(shutil.copy(path, copy_directory)) for path in source_paths]
    corruption = "none"
    if seed is not None:
        rng = np.random.default_rng(seed)
        corruptors = [truncate_file, corrupt_size_field]
        if source_path.is_dir():
            corruptors += [set_invalid_tag, set_invalid_tag]
        corruption = rng.choice(corruptors)(paths, rng)
    signal.setitimer(signal.ITIMER_PROF, CPU_LIMIT_SECONDS)  # SIGPROF terminates the process
    outcome = classify_outcome(copy_directory if source_path.is_dir() else paths[0], expected_scan)
    shutil.rmtree(copy_directory)
    return {"seed": seed, "source": source_path.name, "corruption": corruption, "outcome": outcome}


def main(cases_directory, work_directory, round_count):
    scans = [(path, open_scan(path)) for path in generate_sources(cases_directory, work_directory)]
    limit_additional_memory(MEMORY_LIMIT_BYTES)
    copy_directory = work_directory / "copy"
    results = [run_round(path, scan, copy_directory) for path, scan in scans]
    for seed in range(round_count):
        path, scan = scans[seed % len(scans)]
        results.append(run_round(path, scan, copy_directory, seed))
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
