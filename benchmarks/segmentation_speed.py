"""Times of a click and of the slider, on the findings of whole scans. Prints Markdown."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import numpy as np
import typer

from napari_lungai import analyze, load_models, open_scan
from napari_lungai.pipeline.editing.click_segmentation import predict_logit_map

FINDINGS_PER_SCAN = 6


def main(scans: list[Path], cpu_time: bool = False) -> None:
    """Time each editing operation on the first findings of every scan."""
    clock = process_time if cpu_time else perf_counter
    models = load_models()

    def measure_ms(job: Callable[[], object]) -> float:
        job()  # warm-up
        start_time = clock()
        job()
        return 1000 * (clock() - start_time)

    timings_ms = []
    for scan in map(open_scan, scans):
        for finding in analyze(scan, fp_per_scan=8).findings[:FINDINGS_PER_SCAN]:
            center_lps_mm = finding.mask.center_lps_mm
            diameter_mm = finding.mask.diameter_mm
            outside_lps_mm = center_lps_mm + np.array([diameter_mm / 2 + 1, 0, 0])
            add_nodule = partial(analyze, scan, at_lps_mm=[center_lps_mm + 1])
            include_point = partial(
                predict_logit_map, scan, center_lps_mm, diameter_mm, models, [outside_lps_mm]
            )
            move_slider = partial(include_point().to_mask, 1.0)
            timings_ms.append([measure_ms(job) for job in (add_nodule, include_point, move_slider)])
    print(f"| job, on {len(timings_ms)} findings | median ms | slowest ms |\n| --- | --- | --- |")
    job_names = ("a click on a missed nodule", "an include click", "the slider's outline")
    for name, job_timings_ms in zip(job_names, zip(*timings_ms, strict=True), strict=True):
        print(f"| {name} | {median(job_timings_ms):.0f} | {max(job_timings_ms):.0f} |")


if __name__ == "__main__":
    typer.run(main)
