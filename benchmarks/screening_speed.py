"""Time `lungai eligibility` and `lungai audit` from start to exit, and print a Markdown table."""

import resource
import subprocess
import tempfile
from pathlib import Path
from time import perf_counter

from harness.analysis_runner import DEFAULT_PROGRAM

COHORT_SIZE = 52_667  # the size of the cohort in Manful et al.


def get_child_cpu_seconds() -> float:
    """Return the CPU time that all finished child processes have used."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_cli(*arguments: object) -> tuple[float, float]:
    """Run `lungai` and return its wall-clock and CPU time in seconds."""
    start_cpu_seconds = get_child_cpu_seconds()
    start_seconds = perf_counter()
    subprocess.run([DEFAULT_PROGRAM, *map(str, arguments)], check=True, capture_output=True)
    return perf_counter() - start_seconds, get_child_cpu_seconds() - start_cpu_seconds


def main() -> None:
    """Print the median time of each command for two cohort sizes."""
    print("| command | synthetic people | seconds | CPU seconds |\n| --- | --- | --- | --- |")
    for person_count, repeat_count in ((COHORT_SIZE, 3), (10 * COHORT_SIZE, 1)):
        with tempfile.TemporaryDirectory() as directory:
            cohort = Path(directory, "cohort.csv")
            time_cli("synthetic-cohort", "--out", cohort, "--people", person_count)
            for command, output_name in (("eligibility", "eligible.csv"), ("audit", "audit")):
                runs = [
                    time_cli(command, cohort, "--out", Path(directory, output_name))
                    for _ in range(repeat_count)
                ]
                seconds, cpu_seconds = sorted(runs)[repeat_count // 2]
                print(f"| `{command}` | {person_count:,} | {seconds:.2f} | {cpu_seconds:.2f} |")


if __name__ == "__main__":
    main()
