"""Times of the commands on a scan, each from a cold start and as a Python call. Prints Markdown."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple
from unittest.mock import patch

import pydicom
import typer
from harness.timing import measure_seconds, run_cli
from pynetdicom import AE

import napari_lungai as lungai
from napari_lungai.io.pacs.inbox import SeriesInbox
from napari_lungai.io.pacs.listener import ListenerSettings, run_listener

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.follow_up_simulation import FollowUpSimulator


class Job(NamedTuple):
    """One feature, as the arguments of `lungai` and as a call. Either can be absent."""

    name: str
    arguments: tuple[object, ...] = ()
    call: Callable[[], object] | None = None


def main(
    scans: Annotated[list[Path], typer.Argument(help="Directories of one DICOM series each.")],
) -> None:
    """Run each job once on each scan, in a new data directory."""
    lungai.analyze(lungai.phantom())  # loads the networks
    for path in scans:
        with (
            TemporaryDirectory() as directory,
            patch.dict(os.environ, LUNGAI_HOME=directory, LUNGAI_READER="benchmark"),
        ):
            for job in iter_jobs(path, Path(directory)):
                command_cell = job.arguments and format_duration(run_cli, *job.arguments)
                call_cell = job.call and format_duration(job.call)
                print(f"| {job.name} | {command_cell or ''} | {call_cell or ''} |", flush=True)


def iter_jobs(path: Path, directory: Path) -> Iterator[Job]:
    """Print the table's header, then yield the jobs on a reading that accepts every finding."""
    scan = lungai.open_scan(path)
    review = lungai.Review(scan)
    review.add_analysis(lungai.analyze(scan))
    for finding in review.findings:
        review.decide(finding.label, "accepted")
    print(f"\n| {len(scan.hu)} slices, {len(review.findings)} nodules | command, s | Python, s |")
    print("| --- | --- | --- |")

    # A copy of the scan has no cached fingerprint, lungs or lobes.
    yield Job("open", ("info", path), lambda: lungai.open_scan(path))
    arguments: tuple[object, ...] = ("analyze", path, "--out", directory / "results")
    yield Job("analyse", arguments, lambda: lungai.analyze(replace(scan)))
    arguments = ("lobes", path, "--out", directory / "lobes")
    yield Job("lobes", arguments, lambda: lungai.export_lobes(replace(scan), directory / "lobes"))
    pdf_path = directory / "report.pdf"
    arguments = ("report", path, "--out", pdf_path)
    yield Job("PDF report", arguments, lambda: lungai.write_report(review, pdf_path))
    yield Job("export in every format", ("export", path, "--out", directory / "exported"))
    for name in ("seg.dcm", "rtstruct.dcm"):
        (exported_path,) = (directory / "exported").rglob(name)
        with patch.dict(os.environ, LUNGAI_READER=name):
            yield Job(f"import {name}", ("import", path, exported_path))
    later_scan = FollowUpSimulator(scan).create_scan()
    yield Job("compare", call=lambda: lungai.compare(later_scan, scan, same_patient=True))
    yield Job("receive over DIMSE", call=lambda: send_to_listener(path, directory / "inbox"))


def send_to_listener(path: Path, inbox_directory: Path) -> None:
    """Send the files in `path` to a listener of this process, over the loopback interface."""
    datasets = [pydicom.dcmread(file_path) for file_path in path.iterdir()]
    sender = AE("SENDER")
    sender.add_requested_context(datasets[0].SOPClassUID, datasets[0].file_meta.TransferSyntaxUID)
    settings = ListenerSettings((sender.ae_title,), port=0)
    with run_listener(SeriesInbox(inbox_directory), settings, print) as port:
        association = sender.associate(settings.host, port, ae_title=settings.ae_title)
        statuses = {association.send_c_store(dataset).Status for dataset in datasets}
        association.release()
    assert statuses == {0}


def format_duration(function: Callable[..., object], *arguments: object) -> str:
    """Call `function`, and return its wall time in seconds."""
    return f"{measure_seconds(partial(function, *arguments), repeat_count=1):.2f}"


if __name__ == "__main__":
    typer.run(main)
