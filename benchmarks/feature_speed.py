"""Times of the other commands, napari's start and single stages. Prints Markdown."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import typer
from harness.timing import measure_seconds, run_cli

from napari_lungai.core.geometry import to_tuple
from napari_lungai.core.image_processing.resampling import iter_resampled_slices
from napari_lungai.core.scan import Scan
from napari_lungai.io.scan_loader import open_scan

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.follow_up_simulation import FollowUpSimulator

_START_SCRIPT = """
import napari
from qtpy.QtWidgets import QApplication
viewer = napari.Viewer()
{}
QApplication.processEvents()
viewer.close()
"""
_HIDE_PLUGIN_SCRIPT = """
from importlib import metadata
list_distributions = metadata.distributions
metadata.distributions = lambda **options: (
    package for package in list_distributions(**options)
    if "napari_lungai" not in str(package._path)
)
"""
_OPEN_PANEL_SCRIPT = "viewer.window.add_plugin_dock_widget('napari-lungai', 'Lung Review')"
NAPARI_SCRIPTS = {
    "without the plugin": _HIDE_PLUGIN_SCRIPT + _START_SCRIPT.format(""),
    "with the plugin": _START_SCRIPT.format(""),
    "with the Lung Review panel open": _START_SCRIPT.format(_OPEN_PANEL_SCRIPT),
}


def report_time(name: str, job: Callable[[], object]) -> float:
    """Time `job`, print the result as a table row, and return it in seconds."""
    seconds = measure_seconds(job)
    print(f"| {name} | {seconds:.2f} |")
    return seconds


def main(
    scans: Annotated[
        list[Path],
        typer.Argument(help="The first is timed in every way."),
    ],
    luna16: Annotated[Path, typer.Option(help="LUNA16's tables, and DeepLung's marks.")],
) -> None:
    """Time the commands, napari's start, and the pipeline and its stages."""
    print("| job | seconds |\n| --- | --- |")
    time_commands(luna16)
    time_napari()

    from napari_lungai.pipeline.analysis import analyze

    def analyze_copy(scan: Scan) -> None:
        analyze(replace(scan))  # a copy has no cached fingerprint

    first_scan = open_scan(scans[0])
    analyze(first_scan)  # warm-up
    for path in scans:
        scan = open_scan(path)
        size = f"{len(scan.hu)} slices"
        report_time(f"open {size}", partial(open_scan, path))
        report_time(f"`analyze`, {size}", partial(analyze_copy, scan))
    for slice_count in (1000, 10 * len(first_scan.hu)):
        scan = resample_to_slice_count(first_scan, slice_count)
        report_time(f"`analyze`, the first as {len(scan.hu)} slices", partial(analyze_copy, scan))
    time_stages(first_scan)


def time_commands(luna16: Path) -> None:
    """Time `--help` and `evaluate detection`, each in a new process."""
    report_time("`lungai --help`", partial(run_cli, "--help"))
    arguments = [
        *("evaluate", "detection", luna16 / "deeplung_dpn26/submission.csv.gz"),
        *("--reference", luna16 / "annotations.csv.gz", "--scans", luna16 / "seriesuids.csv.gz"),
        *("--excluded", luna16 / "annotations_excluded.csv.gz"),
    ]
    report_time("`lungai evaluate detection`, 888 scans", partial(run_cli, *arguments))


def time_napari() -> None:
    """Time napari from a cold start to a drawn window, interleaving the variants."""
    durations: dict[str, list[float]] = {name: [] for name in NAPARI_SCRIPTS}
    for _ in range(5):
        for name, script in NAPARI_SCRIPTS.items():
            job = partial(subprocess.run, [sys.executable, "-c", script], check=True)
            durations[name].append(measure_seconds(job, repeat_count=1))
    for name, seconds in durations.items():
        print(f"| napari's start, {name} | {median(seconds):.2f} |")


def time_stages(scan: Scan) -> None:
    """Time single stages, and the detection paper's full-size networks with random weights."""
    from napari_lungai.comparison.registration import register_scans
    from napari_lungai.models.inputs.sampling import IsotropicVolume
    from napari_lungai.models.model_set import load_models
    from napari_lungai.models.registry import NETWORK_FACTORIES, get_weights_path, save_network
    from napari_lungai.pipeline.analysis import analyze
    from napari_lungai.pipeline.stages.characterization import characterize_nodules

    models = load_models()
    mask = analyze(scan).findings[0].mask
    volume = IsotropicVolume.from_scan(scan, mask.center_lps_mm)
    report_time("scoring 20 nodules", lambda: characterize_nodules(volume, [mask] * 20, models))
    follow_up = FollowUpSimulator(scan).create_scan()
    report_time("registering a prior", lambda: register_scans(replace(follow_up), replace(scan)))
    with tempfile.TemporaryDirectory() as directory:
        for name in ("candidates", "nine-views"):
            network = NETWORK_FACTORIES[name]["paper"]()
            save_network(network, "paper", get_weights_path(name, Path(directory)))
        stage_seconds = analyze(scan, load_models(directory), fp_per_scan=0).seconds
    seconds = stage_seconds["candidates"] + stage_seconds["false_positives"]
    print(f"| the paper's detector and classifier at full size, those two stages | {seconds:.1f} |")


def resample_to_slice_count(scan: Scan, slice_count: int) -> Scan:
    """Interpolate `scan` along z to `slice_count` slices over the same extent."""
    x_mm, y_mm, z_mm = scan.geometry.spacing_xyz_mm
    new_z_mm = z_mm * (len(scan.hu) - 1) / (slice_count - 1)
    geometry = scan.geometry.to_spacing(to_tuple([x_mm, y_mm, new_z_mm]))
    slices = [hu.astype(np.int16) for hu in iter_resampled_slices(scan.hu, scan.geometry, geometry)]
    return Scan.from_voxels(scan.name, np.stack(slices), geometry)


if __name__ == "__main__":
    typer.run(main)
