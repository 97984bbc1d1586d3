"""The figures of docs/malignancy.md for the suspicion networks. Prints Markdown."""

import json
import subprocess
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from harness.analysis_runner import DEFAULT_PROGRAM
from scipy.special import expit

from napari_lungai import load_models
from napari_lungai.cli.terminal import format_with_interval
from napari_lungai.core.progress import NO_PROGRESS
from napari_lungai.models.networks.suspicion import RATING_NAMES, to_lidc_scales
from napari_lungai.models.registry import BUNDLED_WEIGHTS_DIRECTORY
from napari_lungai.pipeline.stages.characterization import predict_rating_logits
from napari_lungai.stats.agreement import compute_kappa
from napari_lungai.stats.classification.roc import ClassificationLabels
from napari_lungai.stats.classification.size_baseline import compare_with_diameter
from napari_lungai.training.data.dataset import DatasetPaths
from napari_lungai.training.recipes.suspicion import SuspicionExamples
from napari_lungai.training.trainer import TrainingRun

app = typer.Typer(add_completion=False)
DataOption = Annotated[Path, typer.Option("--data", help="As for lungai train.")]
RATING_THRESHOLDS = {
    "type": ("texture", [2.5, 3.5]),
    "spiculated": ("spiculation", [3]),
    "calcified": ("calcification", [0.5]),
    "lobulation, 1 to 5": ("lobulation", [1.5, 2.5, 3.5, 4.5]),
    "margin, 1 to 5": ("margin", [1.5, 2.5, 3.5, 4.5]),
}


@app.command("accuracy")
def report_split(
    split: str, data_directory: DataOption, work_directory: Annotated[Path, typer.Option("--work")]
) -> None:
    """Score the nodules of a split with `lungai analyze --lung-crop --at`, writing to --work."""
    table_path = data_directory / "nodules/nodules.csv"
    nodules = pd.read_csv(table_path)
    names = nodules.seriesuid[nodules.split == split]
    image_paths = [data_directory / "nodules/images" / f"{name}.nii.gz" for name in names]
    command = [DEFAULT_PROGRAM, "analyze", "--lung-crop"]
    command += ["--at", table_path, "--out", work_directory, *image_paths]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    rows = []
    for name in names:
        (finding,) = json.loads((work_directory / name / "findings.json").read_text())["findings"]
        lowest, highest = finding["suspicion_range"]
        rows.append(
            {
                "seriesuid": name,
                "outline_diameter_mm": finding["diameter_mm"],
                "suspicion": finding["suspicion"],
                "is_uncertain": lowest < 0.5 < highest,
                **finding["ratings"],
            }
        )
    report_scores(pd.DataFrame(rows), data_directory)


@app.command("out-of-fold")
def report_out_of_fold(
    data_directory: DataOption, file: Annotated[Path | None, typer.Argument()] = None
) -> None:
    """Evaluate a suspicion.out-of-fold.csv of `lungai train`, or else the bundled members."""
    scores = pd.read_csv(file) if file else score_out_of_fold(data_directory)
    report_scores(scores, data_directory)


def score_out_of_fold(data_directory: Path) -> pd.DataFrame:
    """Score each `train` and `val` nodule with the bundled member that was not trained on it."""
    models = load_models(device="cpu")
    run = TrainingRun("suspicion", BUNDLED_WEIGHTS_DIRECTORY, 0, 0, models.device)
    examples = SuspicionExamples.from_dataset(DatasetPaths(data_directory), run, NO_PROGRESS)
    logits = [
        predict_rating_logits([patch], models)[0, fold].double().numpy()
        for patch, fold in zip(examples.patches, examples.fold_indices, strict=True)
    ]
    scores = pd.DataFrame(to_lidc_scales(expit(logits)), columns=["suspicion", *RATING_NAMES])
    diameters_mm = [mask.diameter_mm for mask in examples.masks]
    return scores.assign(seriesuid=examples.nodules.seriesuid, outline_diameter_mm=diameters_mm)


def report_scores(scores: pd.DataFrame, data_directory: Path) -> None:
    """Print the tables for suspicion, for the other ratings and for diagnoses."""
    nodules = pd.read_csv(data_directory / "nodules/nodules.csv").drop(columns=list(RATING_NAMES))
    table = scores.merge(nodules, on="seriesuid")
    report_suspicion(table[table.malignancy != 3])
    ratings = pd.read_csv(data_directory / "nodules/ratings.csv")
    report_ratings(table.set_index("seriesuid"), ratings)
    patients = pd.read_csv(data_directory / "patients.csv")
    diagnoses = patients.groupby("patient_id").diagnosis.first().dropna()
    maxima = table.groupby("patient_id")[["suspicion", "diameter_mm", "malignancy"]].max()
    report_diagnoses(maxima.join(diagnoses, how="inner"))


def report_suspicion(nodules: pd.DataFrame) -> None:
    """Print the AUC and calibration of suspicion against a median malignancy rating above 3."""
    is_suspicious = nodules.malignancy > 3
    labels = ClassificationLabels(is_suspicious.to_numpy(), nodules.patient_id.to_numpy())
    suspicions = nodules.suspicion.to_numpy()
    print_table_header("nodules", "n (above 3)", "AUC", "the readers' diameter", "difference")
    groups = compare_with_diameter(labels, suspicions, nodules.diameter_mm.to_numpy())
    for name, metrics in groups.items():
        print(format_auc_row(name, metrics))
    mask_groups = compare_with_diameter(labels, suspicions, nodules.outline_diameter_mm.to_numpy())
    print(format_auc_row("all, against the outline's diameter", mask_groups["all"]))
    overall = groups["all"]
    print(
        f"\nBrier score {format_with_interval(overall, 'brier')}, "
        f"calibration error {overall['calibration_error']:.3f}, "
        f"accuracy {format_with_interval(overall, 'accuracy')}."
    )
    if "is_uncertain" in nodules:
        is_wrong = (nodules.suspicion >= 0.5) != is_suspicious
        subsets = {"spans": nodules.is_uncertain, "does not span": ~nodules.is_uncertain}
        for name, subset in subsets.items():
            wrong_count = is_wrong[subset].sum()
            print(f"Where the range {name} 0.5, {wrong_count} of {subset.sum()} calls are wrong.")


def report_ratings(table: pd.DataFrame, ratings: pd.DataFrame) -> None:
    """Print quadratic kappas of the model and of each reader against the other readers' median."""
    ratings = ratings[ratings.seriesuid.isin(table.index)]
    ratings = ratings.assign(calcification=(ratings.calcification < 6).astype(float))
    print()
    print_table_header("rating", "model, median", "model, the others", "one reader, the others")
    for name, (column, thresholds) in RATING_THRESHOLDS.items():
        by_nodule = ratings.groupby("seriesuid")[column]
        others_median = by_nodule.transform(
            lambda values: [np.median(values.drop(row)) for row in values.index]
        )
        cells = []
        for actual, reference, nodule_names in (
            (table[column], by_nodule.median()[table.index], table.index),
            (table[column][ratings.seriesuid], others_median, ratings.seriesuid),
            (ratings[column], others_median, ratings.seriesuid),
        ):
            pairs = np.digitize(np.column_stack([actual, reference]), thresholds).astype(float)
            patient_ids = table.patient_id[nodule_names].to_numpy()
            kappa, interval = compute_kappa(pairs, "quadratic", patient_ids)
            cells.append(format_with_interval({"k": kappa, "k_interval": interval}, "k"))
        print(f"| {name} | {' | '.join(cells)} |")


def report_diagnoses(patients: pd.DataFrame) -> None:
    """Print the AUC of each patient's highest score against the patient's diagnosis."""
    print()
    print_table_header("patients", "n (cancer)", "AUC", "largest diameter", "difference")
    for name, subset, column in (
        ("primary or metastatic against benign", patients, "suspicion"),
        ("primary against benign", patients[patients.diagnosis != "metastatic"], "suspicion"),
        ("the first, by the readers' median rating", patients, "malignancy"),
    ):
        has_cancer = subset.diagnosis != "benign"
        labels = ClassificationLabels(has_cancer.to_numpy(), subset.index.to_numpy())
        scores = subset[column].to_numpy()
        groups = compare_with_diameter(labels, scores, subset.diameter_mm.to_numpy())
        print(format_auc_row(name, groups["all"]))


def print_table_header(*columns: str) -> None:
    """Print the title row and the separator row of a Markdown table."""
    print(f"| {' | '.join(columns)} |")
    print("| --- " * len(columns) + "|")


def format_auc_row(name: str, metrics: dict[str, float]) -> str:
    """Format one group of `compare_with_diameter` as a Markdown table row."""
    cells = " | ".join(
        format_with_interval(metrics, key) for key in ("auc", "diameter_auc", "difference")
    )
    return f"| {name} | {metrics['nodules']} ({metrics['malignant']}) | {cells} |"


if __name__ == "__main__":
    app()
