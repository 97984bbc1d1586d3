"""`lungai report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from napari_lungai.cli.options import PriorOption, ScanArgument
from napari_lungai.cli.terminal import show_progress_bar


def write_radiology_report(
    scan_path: ScanArgument,
    output_paths: Annotated[
        list[Path] | None,
        Option("--out", help="A .html, .pdf or .txt file. Repeatable. Default: print the text."),
    ] = None,
    prior_path: PriorOption = None,
    identify: Annotated[
        bool, Option("--identify", help="Name the patient and the series in the report.")
    ] = False,
) -> None:
    """Write the report of a scan that you have read. --prior adds that scan's key images."""
    from napari_lungai.io.scan_loader import open_scan
    from napari_lungai.report.radiology_report import RadiologyReport
    from napari_lungai.review.review import Review

    with show_progress_bar() as progress:
        review = Review(open_scan(scan_path, progress))
        prior_scan = open_scan(prior_path, progress) if prior_path else None
        report = RadiologyReport(review, prior_scan, identify)
    if not output_paths:
        print(report.render_text(), end="")
        return
    for path in output_paths:
        report.write_file(path)
