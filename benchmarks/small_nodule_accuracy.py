"""The small-nodule paper's systems over several seeds. Prints Markdown."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from statsmodels.stats.multitest import multipletests

from napari_lungai.evaluation.segmentation import evaluate_mask_directories
from napari_lungai.stats.clustered import ClusteredSample
from napari_lungai.training.recipes.paper_comparison import ARMS_BY_SYSTEM

COMPARISONS = (
    ("ensemble", "mean-teacher"),
    ("ensemble", "seed-ensemble"),
    ("ensemble", "standard-ensemble"),
    ("mean-teacher", "tenth"),
    ("all-labels", "tenth"),
)


def main(
    runs: Annotated[list[Path], typer.Argument(help="Outputs of lungai train paper-comparison.")],
    data: Annotated[Path, typer.Option(help="As for lungai train.")],
    split: str = "test",
) -> None:
    """Average each nodule's Dice over `runs`, and bootstrap the patients."""
    dice_by_system = {system: read_dice(runs, split, system, data) for system in ARMS_BY_SYSTEM}
    nodules = pd.read_csv(data / "nodules/nodules.csv", index_col="seriesuid")
    patient_ids = nodules.patient_id[dice_by_system["ensemble"].index].to_numpy()
    print(f"{len(patient_ids)} nodules of {len(set(patient_ids))} patients.\n")
    print("| System | Dice | By seed |\n| --- | --- | --- |")
    for system, dice in dice_by_system.items():
        print(f"| `{system}` | {format_cells(dice, patient_ids)} |")

    differences = [dice_by_system[first] - dice_by_system[second] for first, second in COMPARISONS]
    p_values = [
        ClusteredSample(difference.mean(axis=1), patient_ids).compute_permutation_p_value()
        for difference in differences
    ]
    print("\n| Comparison | Difference in Dice | By seed | Holm's p |\n" + "| --- " * 4 + "|")
    rows = zip(COMPARISONS, differences, multipletests(p_values, method="holm")[1], strict=True)
    for (first, second), difference, p_value in rows:
        cells = format_cells(difference, patient_ids)
        print(f"| `{first}` minus `{second}` | {cells} | {p_value:.2g} |")


def read_dice(runs: list[Path], split: str, system: str, data: Path) -> pd.DataFrame:
    """Return one row for each nodule, indexed by its name, and one column for each run."""
    directories = [run / split / system for run in runs]
    result = evaluate_mask_directories(directories, data / "nodules/outlines", reader_bits=True)
    dice = [[overlap.dice for overlap in row] for row in result.overlaps_by_system.values()]
    return pd.DataFrame(np.transpose(dice), [key.file_name for key in result.nodule_keys])


def format_cells(values: pd.DataFrame, patient_ids: np.ndarray) -> str:
    """Return the cells of the mean with its interval, and of each run's mean."""
    estimate = ClusteredSample(values.mean(axis=1), patient_ids).estimate_mean()
    return f"{estimate.to_text()} | " + ", ".join(f"{mean:.3f}" for mean in values.mean())


if __name__ == "__main__":
    typer.run(main)
