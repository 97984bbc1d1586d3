"""Timing shared by the speed benchmarks."""

import subprocess
from collections.abc import Callable
from statistics import median
from time import perf_counter

import numpy as np
import torch
from harness.analysis_runner import DEFAULT_PROGRAM

from napari_lungai.core.scan import Scan
from napari_lungai.models.networks import retinanet


def measure_seconds(job: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the median wall time of `job`."""
    durations = []
    for _ in range(repeat_count):
        start_time = perf_counter()
        job()
        durations.append(perf_counter() - start_time)
    return median(durations)


def run_cli(*arguments: object) -> None:
    """Run `lungai` in a new process and discard its output."""
    subprocess.run([DEFAULT_PROGRAM, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def estimate_retinanet_seconds(scan: Scan, device: torch.device) -> float:
    """Time one window of RetinaNet with random weights, and scale it to the whole of `scan`.

    The windows are counted without overlap, which favours RetinaNet.
    """
    detector = retinanet.build_retinanet().to(device)
    window = np.zeros(retinanet.WINDOW_SIZE_XYZ, np.float32)
    retinanet.detect_boxes(detector, window[:32, :32, :16])  # warm-up
    repeat_count = 1 if device.type == "cpu" else 5
    seconds = measure_seconds(lambda: retinanet.detect_boxes(detector, window), repeat_count)
    voxel_count = np.prod(scan.geometry.to_spacing(retinanet.SPACING_XYZ_MM).size_xyz)
    return float(seconds * voxel_count / window.size)
