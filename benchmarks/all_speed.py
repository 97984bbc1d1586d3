"""Times every feature, each beside its peer, in about fifteen minutes. Prints Markdown.

It needs a screen, or xvfb-run. Nothing else should be running.
"""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer


def main(
    scan: Annotated[Path, typer.Argument(help="A chest CT of about 250 slices, in one file.")],
    dicom: Annotated[Path, typer.Argument(help="A directory with one DICOM chest series.")],
    luna16: Annotated[Path, typer.Option(help="LUNA16's tables, and DeepLung's marks.")],
    release: Annotated[Path, typer.Option(help="A checkout of release 0.1.0.")],
) -> None:
    """Run every speed benchmark in its own process, under a Markdown heading."""
    commands_by_title = {
        "Pipeline": ("pipeline_speed.py", scan, "--release", release),
        "Commands and stages": ("feature_speed.py", scan, dicom, "--luna16", luna16),
        "Commands on a scan": ("command_speed.py", dicom),
        "Reports": ("report_speed.py",),
        "Outlining": ("segmentation_speed.py", scan, dicom),
        "Opening": ("scan_loading_speed.py", dicom),
        "Viewer": ("viewer_speed.py", dicom),
        "Mask edits": ("mask_edit_speed.py", dicom),
        "Reader studies": ("reader_study_speed.py",),
        "Reader statistics": ("reader_statistics.py",),
        "Screening": ("screening_speed.py",),
    }
    for title, (script, *arguments) in commands_by_title.items():
        print(f"\n## {title}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)


if __name__ == "__main__":
    typer.run(main)
