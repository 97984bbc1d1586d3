"""`lungai synthetic-cohort`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_lungai.cli.screening.options import SeedOption, check_csv_suffix
from napari_lungai.core.errors import InvalidArgumentError


def write_synthetic_cohort(
    output_path: Annotated[Path, Option("--out", help="The CSV to write; it must not exist.")],
    person_count: Annotated[int, Option("--people", min=1, max=2_000_000)] = 50_000,
    disparity: Annotated[
        float,
        Option(
            "--disparity",
            min=0,
            max=0.9,
            help="The fraction by which Black people smoke less at equal risk.",
        ),
    ] = 0.4,
    seed: SeedOption = 0,
) -> None:
    """Generate a synthetic cohort with a known disparity, to try `eligibility` and `audit` on."""
    from napari_lungai.clinical.screening.synthetic import generate_synthetic_cohort
    from napari_lungai.io.tables.table import write_columns
    from napari_lungai.report.eligibility_table import format_cells

    check_csv_suffix(output_path)
    if output_path.exists():
        raise InvalidArgumentError(
            f"{output_path} exists already; remove it or choose another --out."
        )
    columns = generate_synthetic_cohort(person_count, disparity, seed)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_columns(output_path, {name: format_cells(values) for name, values in columns.items()})
    print(f"Wrote {person_count:,} synthetic people to {output_path}. They describe nobody.")
