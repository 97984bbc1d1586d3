"""`lungai info` and `lungai lobes`, which describe one scan."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from napari_lungai.cli.options import JsonOption, ScanArgument, SeriesOption


def print_scan_info(
    scan_path: ScanArgument,
    series: SeriesOption = None,
    list_series: Annotated[
        bool, Option("--list", help="List the DICOM series without opening them.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a scan's grid (x, y, z; LPS millimetres) and range of HU."""
    if list_series:
        _print_series(scan_path, as_json)
        return
    from napari_lungai.io.analysis_results import describe_source_geometry
    from napari_lungai.io.dicom.series import append_series_selector
    from napari_lungai.io.scan_loader import open_scan

    scan = open_scan(append_series_selector(scan_path, series))
    properties = {
        "seriesuid": scan.name,
        **describe_source_geometry(scan),
        "hu_min": int(scan.hu.min()),
        "hu_max": int(scan.hu.max()),
        "warnings": scan.warnings,
    }
    if as_json:
        print(json.dumps(properties))
        return
    for name, value in properties.items():
        items = value if isinstance(value, tuple) else [value]
        print(f"{name:10}", *(f"{item:g}" if isinstance(item, float) else item for item in items))


def _print_series(path: Path, as_json: bool) -> None:
    from napari_lungai.io.dicom.series import index_path

    records = index_path(path).to_records()
    if as_json:
        print(json.dumps(records))
        return
    for record in records:
        line = "#{number:<3}patient {patient}, study {study}: {summary}".format(**record)
        if record["proposed"]:
            line += " (proposed)"
        print(line)


def print_lobe_measurements(
    scan_path: ScanArgument,
    output_directory: Annotated[
        Path | None,
        Option("--out", help="Write the lobe and lung label images and the table here."),
    ] = None,
    series: SeriesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Segment the lobes, and show each one's volume and emphysema index (below -950 HU)."""
    from napari_lungai.io.dicom.series import append_series_selector
    from napari_lungai.io.lobe_export import build_lobe_records, export_lobes, require_lobes
    from napari_lungai.io.scan_loader import open_scan

    scan = open_scan(append_series_selector(scan_path, series))
    segmentation = require_lobes(scan)
    records = build_lobe_records(segmentation)
    warnings = [*scan.warnings, *segmentation.list_warnings()]
    directory = export_lobes(scan, output_directory) if output_directory else None
    if as_json:
        print(json.dumps({"seriesuid": scan.name, "regions": records, "warnings": warnings}))
        return
    print(f"{'Region':18}{'Volume':>10}{'Emphysema index':>18}")
    for record in records:
        print(f"{record['region']:18}{record['volume_ml']:7} ml{record['emphysema_percent']:16} %")
    for warning in warnings:
        print(warning)
    if directory:
        print(f"The label images and the table are in {directory}.")
