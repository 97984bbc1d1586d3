"""Detection on one split, by the method in docs/accuracy.md. Prints Markdown."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from harness.analysis_runner import (
    DEFAULT_PROGRAM,
    ProgramOption,
    read_listed_findings,
    run_analysis,
)
from harness.composite_scans import OFFSET_COLUMNS, write_composite_scans

from napari_lungai.core.geometry import FloatArray
from napari_lungai.io.tables.luna16 import POSITION_COLUMNS, read_marks, read_nodules
from napari_lungai.stats.detection.froc import FrocCurve, compute_two_source_froc
from napari_lungai.stats.detection.matching import DetectionMatches, ScoredRows, match_marks
from napari_lungai.training.data.dataset import DatasetPaths, NoduleDataset


def main(
    split: str,
    data: Annotated[Path, typer.Option(help="As for lungai train.")],
    scans: Annotated[Path, typer.Option(help="Whole scans, named by series UID.")],
    luna16: Annotated[Path, typer.Option(help="LUNA16's annotations, and DeepLung's marks.")],
    work: Annotated[Path, typer.Option(help="A directory for composite scans and results.")],
    draws: Annotated[int, typer.Option(help="Random positions tried for each cube.")] = 1,
    models: Path | None = None,
    program: ProgramOption = DEFAULT_PROGRAM,
) -> None:
    """Measure the FROC in whole scans, and the sensitivity for the cubes set into them."""
    dataset = NoduleDataset(DatasetPaths(data, (scans,)), split)
    placements_path = work / "composites/placements.csv"
    if not placements_path.exists():
        cube_paths = [data / f"nodules/images/{name}.nii.gz" for name in dataset.nodules.seriesuid]
        scan_paths = sorted(dataset.scan_paths.values())
        placements = write_composite_scans(cube_paths, scan_paths, work / "composites", draws)
        placements.to_csv(placements_path)
    nodules = dataset.nodules.join(pd.read_csv(placements_path, index_col=0))
    nodules[list(POSITION_COLUMNS)] += nodules[OFFSET_COLUMNS].to_numpy()

    results = work / f"results-{program.name}"
    composite_paths = sorted(placements_path.parent.glob("*.nii"))
    run_analysis(program, [*dataset.scan_paths.values(), *composite_paths], results, models)
    report_detection(dataset, nodules, luna16, results)


def report_detection(
    dataset: NoduleDataset, nodules: pd.DataFrame, luna16: Path, results: Path
) -> None:
    """Print the figures; `nodules` has each cube's nodule at its position in its composite."""
    uids = list(dataset.scan_paths)
    reference = [read_nodules(luna16 / f"annotations{x}.csv.gz") for x in ("", "_excluded")]
    in_scans = match_marks(read_marks(results / "marks.csv"), *reference, uids)
    marks = pd.read_csv(results / "marks.csv")
    in_composites = ScoredRows(
        row_indices=np.arange(len(nodules)),
        scan_indices=pd.factorize(nodules.patient_id)[0],
        scores=np.array([find_best_score(nodule, marks) for _, nodule in nodules.iterrows()]),
    )
    deeplung = read_marks(luna16 / "deeplung_dpn26/submission.csv.gz")
    deeplung_matches = match_marks(deeplung, *reference, list(dataset.scan_uids))
    deeplung_in_scans = match_marks(deeplung, *reference, uids)
    deeplung_scores = get_nodule_scores(dataset.nodules, deeplung_matches, luna16)
    systems = {
        "napari-lungai": (in_composites, in_scans),
        "DeepLung": (replace(in_composites, scores=deeplung_scores), deeplung_in_scans),
    }
    groups = {
        "all": nodules.diameter_mm > 0,
        "under 6 mm": nodules.diameter_mm < 6,
        "over 20 mm": nodules.diameter_mm > 20,
        "ground-glass": nodules.texture <= 2,
    }
    print(f"Thresholds from {len(uids)} whole scans; {nodules.patient_id.nunique()} patients.\n")
    print("| nodules | n | system | at 1 FP a scan | at 2 | CPM | at 1/8 to 8 |")
    print("| --- " * 7 + "|")
    for system, (cube_hits, matches) in systems.items():
        rows = {"the scans' own": matches.nodules}
        rows |= {name: cube_hits.select_rows(keep.to_numpy()) for name, keep in groups.items()}
        for name, hits in rows.items():
            if len(hits.scores):
                curve = compute_two_source_froc(hits, matches.false_positives, len(uids))
                print(f"| {name} | {len(hits.scores)} | {system} | {format_froc_cells(curve)} |")
    print(
        f"\nCandidates reach {np.isfinite(in_composites.scores).sum()} of {len(nodules)} nodules."
    )

    listed = pd.DataFrame(
        [
            [name, *finding["center_lps_mm"], finding["probability"]]
            for name in [*uids, *nodules.composite.unique()]
            for finding in read_listed_findings(results, name)
        ],
        columns=["seriesuid", *POSITION_COLUMNS, "probability"],
    )
    listed.to_csv(results / "listed.csv", index=False)
    listed_in_scans = match_marks(read_marks(results / "listed.csv"), *reference, uids)
    listed_scores = [find_best_score(nodule, listed) for _, nodule in nodules.iterrows()]
    print(
        f"Listed by default: {np.isfinite(listed_scores).sum()} of {len(nodules)} inserted; "
        f"{np.isfinite(listed_in_scans.nodules.scores).sum()} of {len(in_scans.nodules.scores)} "
        f"of the scans' own; {len(listed_in_scans.false_positives.scores)} false positives."
    )


def find_best_score(nodule: pd.Series, marks: pd.DataFrame) -> float:
    """Return the highest probability of a mark within the nodule's radius, as LUNA16 does."""
    marks = marks[marks.seriesuid == nodule.composite]
    columns = list(POSITION_COLUMNS)
    distances_mm = np.linalg.norm(
        marks[columns].to_numpy() - nodule[columns].to_numpy(float), axis=1
    )
    return marks.probability.to_numpy()[distances_mm < nodule.diameter_mm / 2].max(initial=-np.inf)


def get_nodule_scores(nodules: pd.DataFrame, matches: DetectionMatches, luna16: Path) -> FloatArray:
    """Return the scores that a system's marks on whole scans give the nodules of the cubes."""
    reference = pd.read_csv(luna16 / "annotations.csv.gz").iloc[matches.nodules.row_indices]
    columns = list(POSITION_COLUMNS)
    distances = np.linalg.norm(
        nodules[columns].to_numpy()[:, None] - reference[columns].to_numpy(), axis=-1
    )
    assert distances.min(1).max() < 0.01
    return matches.nodules.scores[distances.argmin(1)]


def format_froc_cells(result: FrocCurve) -> str:
    """Return the table cells for 1 and 2 false positives a scan, the CPM and the whole curve."""
    summary = result.to_summary()
    cells = [
        format_cell(summary["sensitivity"][i], summary["sensitivity_interval"][i]) for i in (3, 4)
    ]
    curve = " ".join(f"{value:.2f}" for value in summary["sensitivity"])
    return " | ".join([*cells, format_cell(summary["cpm"], summary["cpm_interval"]), curve])


def format_cell(value: float, bounds: FloatArray) -> str:
    """Return `value` with its interval."""
    return f"{value:.3f} ({bounds[0]:.3f} to {bounds[1]:.3f})"


if __name__ == "__main__":
    typer.run(main)
