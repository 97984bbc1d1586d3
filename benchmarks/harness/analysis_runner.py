"""Running `lungai analyze` as a user would, and reading what it listed."""

import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_PROGRAM = Path(sys.executable).with_name("lungai")
ProgramOption = Annotated[
    Path, typer.Option(help="The lungai program, such as an older release's.")
]


def run_analysis(
    program: Path, scan_paths: Iterable[Path], output_directory: Path, models: Path | None = None
) -> Path:
    """Analyse the scans with default settings; finished results are reused."""
    command = [program, "analyze", *scan_paths, "--out", output_directory]
    if models:
        command += ["--models", models]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return output_directory


def read_listed_findings(output_directory: Path, scan_name: str) -> list[dict[str, Any]]:
    """Return the records of the findings that were listed for one scan, in their order."""
    return json.loads((output_directory / scan_name / "findings.json").read_text())["findings"]
