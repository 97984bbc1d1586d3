"""Compare reported nodule volumes with known ones and between reconstructions. Prints Markdown."""

import csv
import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
import typer

from napari_lungai import analyze, open_scan
from napari_lungai.clinical.measurement import measure_finding_volume, measure_nodule
from napari_lungai.clinical.nodule import Nodule
from napari_lungai.core.findings import Finding
from napari_lungai.core.scan import Scan

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.simulated_nodules import simulate_nodule

PHANTOM_DIAMETERS_MM = (10, 20)
PHANTOM_POINTS_LPS_MM = (
    (113, 22, -122),
    (-70, -30, -113),
    (-97, 5, -107),
    (62, 40, -182),
    (91, -22, -61),
    (-55, 69, -136),
    (90, 23, -46),
    (-95, 6, -41),
    (-85, 25, -181),
    (114, -36, -114),
    (-90, -1, -133),
    (116, 9, -99),
)
"""The centers of the nodules in Lung Phantom 4482356."""
REPEAT_POINTS_LPS_MM = ((41, 29, -92), (57, 8, -116))
"""The mass and the nodule in the first study of TCGA-50-5072."""

app = typer.Typer()


def measure_points(scan: Scan, points_lps_mm: object) -> list[tuple[Finding, Nodule]]:
    """Segment and measure the nodule at each point."""
    findings = analyze(scan, lung_crop=True, at_lps_mm=np.array(points_lps_mm, float)).findings
    return measure_findings(scan, findings)


def measure_findings(scan: Scan, findings: Iterable[Finding]) -> list[tuple[Finding, Nodule]]:
    """Return each finding with its margin, and its measurements."""
    measured = [
        measure_finding_volume(scan, finding) if finding.mask_margin_mm is None else finding
        for finding in findings
    ]
    return [(finding, measure_nodule(scan, finding)) for finding in measured]


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |")


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print_row(*titles)
    print_row(*["---"] * len(titles))


@app.command("spheres")
def measure_spheres() -> None:
    """Measure simulated spheres of -10, 40 and 100 HU under a smooth and a sharp kernel."""
    print_header(
        "attached to", "mm", "slices, mm", "n", "mask, %", "reported, %", "worst, %", "in range"
    )
    groups = [("none", diameter_mm, (0.625, 1.25, 2.5)) for diameter_mm in (4, 6, 10, 20, 30)]
    groups += [("none", diameter_mm, (5,)) for diameter_mm in (6, 10)]
    groups += product(("wall", "vessel"), (6, 10), [(1.25, 2.5)])
    for attachment, diameter_mm, slices_mm in groups:
        rows = []
        cases = product(slices_mm, ("smooth", "sharp"), (-10, 40, 100))
        for seed, (slice_mm, kernel, density_hu) in enumerate(cases, 100):
            sphere = simulate_nodule(
                diameter_mm,
                slice_mm,
                kernel,
                density_hu=density_hu,
                attachment=attachment,
                seed=seed,
            )
            ((finding, nodule),) = measure_points(sphere.scan, [(0, 0, 0)])
            low_mm3, high_mm3 = finding.volume_range_mm3
            volumes_mm3 = np.array([finding.mask.volume_mm3, nodule.volume_mm3])
            errors = 100 * np.abs(volumes_mm3 / sphere.volume_mm3 - 1)
            rows.append((*errors, low_mm3 <= sphere.volume_mm3 <= high_mm3))
        mask_errors, errors, is_in_range = np.transpose(rows)
        figures = (np.median(mask_errors), np.median(errors), errors.max())
        print_row(
            attachment,
            diameter_mm,
            ", ".join(map(str, slices_mm)),
            len(rows),
            *(f"{figure:.1f}" for figure in figures),
            int(is_in_range.sum()),
        )


@app.command("phantom")
def measure_phantom(scan_path: Path) -> None:
    """Measure Lung Phantom 4482356 against the nominal volumes of its nodules."""
    print_header("mm", "type", "mask, %", "reported, %", "HU")
    rows = []
    for finding, nodule in measure_points(open_scan(scan_path), PHANTOM_POINTS_LPS_MM):
        diameter_mm = min(PHANTOM_DIAMETERS_MM, key=lambda mm: abs(mm - finding.mask.diameter_mm))
        volumes_mm3 = np.array([finding.mask.volume_mm3, nodule.volume_mm3])
        errors = 100 * (volumes_mm3 / (np.pi / 6 * diameter_mm**3) - 1)
        rows.append(errors)
        print_row(diameter_mm, nodule.type, *(f"{error:+.1f}" for error in errors), nodule.mean_hu)
    print_row("median absolute", "", *np.median(np.abs(rows), axis=0).round(1), "")


@app.command("reconstructions")
def measure_reconstructions(scan_paths: list[Path]) -> None:
    """Measure the same two lesions in each reconstruction of TCGA-50-5072's first study."""
    print_header("scan", "slices, mm", "lesion", "mask, mm³", "reported, mm³", "range, mm³", "HU")
    for scan_number, scan in enumerate(map(open_scan, scan_paths), 1):
        findings = [
            finding
            for finding in analyze(scan).include_unlisted().findings
            if finding.mask.contains_points(REPEAT_POINTS_LPS_MM).any()
        ]
        for finding, nodule in measure_findings(scan, findings):
            print_row(
                scan_number,
                f"{scan.geometry.spacing_xyz_mm[2]:g}",
                nodule.noun,
                round(finding.mask.volume_mm3),
                round(nodule.volume_mm3),
                "{:.0f} to {:.0f}".format(*finding.volume_range_mm3),
                nodule.mean_hu,
            )


@app.command("cubes")
def measure_cubes(data_directory: Path, step: int = 3) -> None:
    """Compare reported and voxel volumes on every `step`-th training cube, and time the measure."""
    with (data_directory / "nodules/nodules.csv").open() as file:
        table = [row for row in csv.DictReader(file) if row["split"] == "train"][::step]
    rows_by_type: dict[str, list[tuple[float, ...]]] = {}
    for row in table:
        scan = open_scan(next(data_directory.glob(f"nodules/images/{row['seriesuid']}.*")))
        ((finding, nodule),) = measure_points(scan, [[row[f"coord{axis}"] for axis in "XYZ"]])
        start_seconds = process_time()
        measure_finding_volume(scan, finding)
        cpu_ms = 1000 * (process_time() - start_seconds)
        percent = 100 * nodule.volume_mm3 / finding.mask.volume_mm3
        rows_by_type.setdefault(nodule.type, []).append((percent, nodule.mean_hu, cpu_ms))
    print("Median (5th to 95th percentile)\n")
    print_header("type", "n", "reported, % of the mask", "HU", "CPU ms")
    for nodule_type, rows in rows_by_type.items():
        columns = np.percentile(rows, (50, 5, 95), axis=0).T
        cells = ("{:.4g} ({:.4g} to {:.4g})".format(*column.round(1)) for column in columns)
        print_row(nodule_type, len(rows), *cells)


if __name__ == "__main__":
    app()
