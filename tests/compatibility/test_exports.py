"""The files of `lungai export`, which users keep in archives and import again."""

import re

import pydicom
import pytest

import napari_lungai as lungai
from compatibility.support.commands import run_command
from compatibility.support.expectations import assert_keeps_names, assert_matches_release
from compatibility.support.stored_files import list_files

pytestmark = pytest.mark.usefixtures("released_files")


def test_import_of_released_seg_restores_masks(monkeypatch):
    monkeypatch.setenv("LUNGAI_READER", "another reader")

    run_command("import scans/current export/1.2.3/seg.dcm")

    findings = lungai.Review(lungai.open_scan("scans/current")).findings
    masks = [[*finding.center_lps_mm, int(finding.mask.voxels.sum())] for finding in findings]
    assert_matches_release("exports/seg-masks", masks)


def test_export_over_released_export_keeps_file_names():
    run_command("export scans/current --out export")
    run_command("export scans/current --out output")

    assert_keeps_names("exports/file-names", list_files("output"))
    assert list_files("export") == list_files("output")


def test_export_of_sr_keeps_private_codes():
    run_command("export scans/current --out output --format sr")

    report = pydicom.dcmread("output/1.2.3/sr.dcm")
    items = [item for element in report.iterall() if element.VR == "SQ" for item in element.value]
    coded_items = [item for item in items if "CodeValue" in item]
    codes = {item.CodeValue for item in coded_items if item.CodingSchemeDesignator == "99LUNGAI"}
    # Which Lung-RADS category is coded depends on the guideline, not on the store.
    names = {re.sub(r"^LUNGRADS\d.*", "LUNGRADS<category>", code) for code in codes}
    assert_keeps_names("exports/sr-codes", names)
