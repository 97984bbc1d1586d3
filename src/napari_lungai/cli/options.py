"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ScanArgument = Annotated[
    Path,
    Argument(
        metavar="SCAN",
        help="A DICOM directory or one of its files, or a NIfTI, NRRD or MetaImage file.",
    ),
]
SeriesOption = Annotated[
    str | None,
    Option(
        "--series",
        help="The DICOM series: its number in 'lungai info --list', its UID, or words of its "
        "description. Default: the thin axial one.",
    ),
]
PriorOption = Annotated[Path | None, Option("--prior", help="An earlier scan of the same patient.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
DeviceOption = Annotated[str, Option("--device", help="auto, cpu, cuda, cuda:N or mps.")]
ModelsDirectoryOption = Annotated[
    Path | None,
    Option("--models", help="Your own weights, or MONAI's lung_nodule_ct_detection bundle."),
]
ResultsDirectoryOption = Annotated[
    Path | None,
    Option(
        "--results", exists=True, file_okay=False, help="The --out directory of 'lungai analyze'."
    ),
]
SplitsOption = Annotated[
    list[str] | None,
    Option("--split", help="Use only the rows with this value in the split column. Repeatable."),
]
