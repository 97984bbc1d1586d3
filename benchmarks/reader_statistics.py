"""The reader statistics on simulated studies, as Markdown rows.

python benchmarks/reader_statistics.py [SCANS]   seconds of CPU for 20 readers and 2 arms
python benchmarks/reader_statistics.py null      how often equal arms are called different
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_lungai.io.ratings.rating_files import read_ratings, write_tidy_csv
from napari_lungai.report.reader_study_page import render_reader_study_page
from napari_lungai.stats.mrmc.analysis import analyze_ratings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulated_readers import (
    ROE_METZ_VARIANCES,
    estimate_type_i_error,
    simulate_aided_study,
)

TRIAL_COUNT = 4000


@contextmanager
def time_step(step: str) -> Iterator[None]:
    """Print the CPU time of the block as a Markdown row."""
    start = time.process_time()
    yield
    print(f"| {step} | {time.process_time() - start:.1f} s |")


def benchmark_speed(scan_count: int) -> None:
    """Time the reading, analysis and report of a simulated study."""
    study = simulate_aided_study(20, scan_count)
    print(f"| 20 readers, {scan_count:,} scans, 2 arms, {len(study.marks):,} marks | CPU |")
    print("| --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        write_tidy_csv(Path(directory), study)
        with time_step("read tidy CSV"):
            read_ratings(Path(directory) / "marks.csv")
    with time_step("analyse"):
        analysis = analyze_ratings(study)
    with time_step("make the report"):
        render_reader_study_page(analysis)
    print(f"| peak memory | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB |")


def simulate_null_hypothesis() -> None:
    """Print the type I error of the F test under each Roe-Metz variance structure."""
    print(
        f"| readers | cases | unread | {' | '.join(ROE_METZ_VARIANCES)} | mean |\n{'| --- ' * 8}|"
    )
    for reader_count, case_count, missing_fraction in (
        (5, 50, 0),
        (10, 100, 0),
        (5, 50, 0.2),
        (3, 25, 0),
    ):
        rates = [
            estimate_type_i_error(name, reader_count, case_count, TRIAL_COUNT, missing_fraction)
            for name in ROE_METZ_VARIANCES
        ]
        cells = " | ".join(f"{100 * rate:.1f}" for rate in (*rates, sum(rates) / len(rates)))
        print(
            f"| {reader_count} | {case_count} + {case_count} | "
            f"{100 * missing_fraction:.0f} % | {cells} |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["null"]:
        simulate_null_hypothesis()
    else:
        benchmark_speed(int(sys.argv[1]) if sys.argv[1:] else 1000)
