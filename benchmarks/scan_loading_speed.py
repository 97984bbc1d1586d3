"""Times `open_scan` against SimpleITK's series reader on 300 DICOM slices, as a Markdown table.

Usage: `scan_loading_speed.py DIRECTORY`. The directory's CT slices are repeated to make 300.
Each run is a new process, has the files in the page cache, and includes listing the directory.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import pydicom
import SimpleITK as sitk

from napari_lungai.io.dicom.series import find_series_images
from napari_lungai.io.scan_loader import open_scan

SLICE_COUNT = 300
SLICE_SPACING_MM = 1.25
RUN_COUNT = 5
READER_NAMES = ("SimpleITK", "open_scan")


class LoadingRun(NamedTuple):
    """The durations of one run, and the digest of the voxels that it read."""

    wall_seconds: float
    cpu_seconds: float
    hu_sha256: str


def write_series(source_path: Path, directory: Path) -> None:
    """Write `SLICE_COUNT` copies of the source's slices, with names that are not in slice order."""
    images = find_series_images(source_path)
    for z in range(SLICE_COUNT):
        dataset = pydicom.dcmread(images[z % len(images)].file.path)
        dataset.ImagePositionPatient[2] = SLICE_SPACING_MM * z
        dataset.InstanceNumber = z + 1
        dataset.SOPInstanceUID = f"1.2.3.{z + 1}"
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        dataset.save_as(directory / f"{z * 7 % SLICE_COUNT}.dcm")


def measure_loading(reader_name: str, directory: str) -> LoadingRun:
    """Read the series once in this process."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    if reader_name == "SimpleITK":
        reader = sitk.ImageSeriesReader()
        reader.SetFileNames(reader.GetGDCMSeriesFileNames(directory))
        image = reader.Execute()
        hu = sitk.GetArrayViewFromImage(image)
    else:
        hu = open_scan(directory).hu
    wall_seconds = time.perf_counter() - wall_start
    cpu_seconds = time.process_time() - cpu_start
    return LoadingRun(wall_seconds, cpu_seconds, sha256(hu.astype("<i2")).hexdigest())


def measure_longest_stall_ms(directory: str) -> float:
    """Return the longest time that another thread, such as the GUI's, waits while a scan opens."""
    loading_thread = threading.Thread(target=lambda: open_scan(directory).fingerprint)
    loading_thread.start()
    longest_seconds = 0.0
    while loading_thread.is_alive():
        start_time = time.perf_counter()
        time.sleep(0.001)
        longest_seconds = max(longest_seconds, time.perf_counter() - start_time)
    return 1000 * longest_seconds


def main(source_path: Path) -> None:
    """Run the readers alternately, and print their median durations."""
    runs: dict[str, list[LoadingRun]] = {name: [] for name in READER_NAMES}
    with tempfile.TemporaryDirectory() as directory:
        write_series(source_path, Path(directory))
        for name in READER_NAMES * RUN_COUNT:
            output = subprocess.check_output([sys.executable, __file__, name, directory])
            runs[name].append(LoadingRun(*json.loads(output)))
        stall_ms = measure_longest_stall_ms(directory)
    print(f"| {SLICE_COUNT} slices, median of {RUN_COUNT} | seconds | CPU seconds |")
    print("| --- | --- | --- |")
    wall_seconds = {}
    cpu_seconds = {}
    for name in READER_NAMES:
        wall_seconds[name] = statistics.median(run.wall_seconds for run in runs[name])
        cpu_seconds[name] = statistics.median(run.cpu_seconds for run in runs[name])
        print(f"| {name} | {wall_seconds[name]:.3f} | {cpu_seconds[name]:.3f} |")
    wall_ratio = wall_seconds["SimpleITK"] / wall_seconds["open_scan"]
    cpu_ratio = cpu_seconds["SimpleITK"] / cpu_seconds["open_scan"]
    print(f"| ratio | {wall_ratio:.1f} | {cpu_ratio:.1f} |")
    digests = {run.hu_sha256 for name in READER_NAMES for run in runs[name]}
    print(f"\nSame voxels: {len(digests) == 1}. Longest wait of another thread: {stall_ms:.0f} ms.")


if __name__ == "__main__":
    if len(sys.argv) == 3:  # one run, started by `main`
        print(json.dumps(measure_loading(reader_name=sys.argv[1], directory=sys.argv[2])))
    else:
        main(Path(sys.argv[1]))
