"""Imports, important findings and header text in a reading and its report."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from napari_lungai import Geometry, Refusal, Review, open_scan, write_report
from napari_lungai.io.analysis_results import write_result
from napari_lungai.io.serialization import serialize_finding
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.review.status import ReviewStatus, get_review_status
from support.dicom_factory import write_series
from support.synthetic_data import NODULE_CENTERS_LPS_MM, make_analysis, make_noise_scan

SCAN = make_noise_scan()
THICKNESS_WARNING = "Slices are 5 mm apart."


def make_import(**changes):
    analysis = make_analysis(SCAN, NODULE_CENTERS_LPS_MM[2:], diameters_mm=(8,), fp_rates=(None,))
    return replace(analysis, models={"imported-outlines": "0" * 64}, **changes)


def make_search(**changes):
    return replace(make_analysis(SCAN, NODULE_CENTERS_LPS_MM[:2]), **changes)


def store_first_release_event(analysis):
    with Review(SCAN).store.open_scan_log(SCAN.fingerprint) as log:
        records = [serialize_finding(finding) for finding in analysis.findings]
        log.append_event(
            "analysis",
            findings=records,
            kept=[],
            models=analysis.models,
            warnings=analysis.warnings,
        )


def read_report(review, tmp_path):
    write_report(review, tmp_path / "report.txt")
    return (tmp_path / "report.txt").read_text()


def test_import_after_analysis_keeps_warnings():
    review = Review(SCAN)
    review.add_analysis(make_search(warnings=(THICKNESS_WARNING,)))
    review.add_imported_analysis(make_import(warnings=("Another grid.",)))
    assert Review(SCAN).state.warnings == (THICKNESS_WARNING, "Another grid.")


def test_import_undone_restores_findings_and_outlines():
    review = Review(SCAN)
    review.add_analysis(make_search())
    review.decide(1, "accepted")
    expected = [serialize_finding(finding) for finding in review.findings]
    review.add_imported_analysis(
        make_analysis(SCAN, NODULE_CENTERS_LPS_MM[::2], diameters_mm=(7, 8), fp_rates=(None, None))
    )
    imported = [serialize_finding(finding) for finding in review.findings]
    assert [record["label"] for record in imported] == [1, 3]
    assert imported[0] != expected[0]
    review.undo()
    assert [serialize_finding(finding) for finding in Review(SCAN).findings] == expected
    assert review.verdict(1) == "accepted"
    review.redo()
    assert [serialize_finding(finding) for finding in Review(SCAN).findings] == imported


@pytest.mark.parametrize("is_first_release", [False, True])
def test_import_alone_is_not_reported_as_search(tmp_path, is_first_release):
    if is_first_release:
        store_first_release_event(make_import())
    else:
        Review(SCAN).add_imported_analysis(make_import())
    review = Review(SCAN)
    assert get_review_status(review.state) is not ReviewStatus.ANALYZED
    review.decide(1, "accepted")
    review.sign()
    assert "No search by the model was reviewed" in read_report(review, tmp_path)


def test_search_after_import_keeps_imported_finding_once():
    review = Review(SCAN)
    review.add_imported_analysis(make_import())
    review.add_analysis(make_analysis(SCAN, diameters_mm=(6, 12, 9)))
    origins = [
        next(iter(entry.model_checksums)) for entry in review.state.reviewed_findings.values()
    ]
    assert origins == ["imported-outlines", "net", "net"]


def test_report_search_after_signature_is_not_claimed(tmp_path):
    review = Review(SCAN)
    review.sign(nothing_found=True)
    review.add_analysis(make_search(findings=()))
    assert "marks were reviewed" not in read_report(review, tmp_path)


@pytest.mark.parametrize(
    ("diameter_mm", "suspicion", "expected"),
    [(25, 0.0, [1]), (12, 0.98, [1]), (5, 0.1, [])],
)
def test_listed_lowest_rate_keeps_large_or_suspicious(diameter_mm, suspicion, expected):
    analysis = make_analysis(SCAN, NODULE_CENTERS_LPS_MM[1:2], (diameter_mm,), fp_rates=(1.5,))
    review = Review(SCAN)
    review.add_analysis(
        replace(analysis, findings=(replace(analysis.findings[0], suspicion=suspicion),))
    )
    assert list(review.case.get_visible_findings(0.125)) == expected


@pytest.mark.parametrize(("fp_per_scan", "expected"), [(5.0, [1]), (6.0, [])])
def test_listed_large_finding_only_up_to_rate_limit(fp_per_scan, expected):
    review = Review(SCAN)
    review.add_analysis(make_analysis(SCAN, NODULE_CENTERS_LPS_MM[1:2], (25,), (fp_per_scan,)))
    assert list(review.case.get_visible_findings(1)) == expected


def test_sign_large_finding_above_rate_undecided_is_refused():
    review = Review(SCAN)
    review.add_analysis(make_analysis(SCAN, NODULE_CENTERS_LPS_MM[1:2], (25,), fp_rates=(1.5,)))
    with pytest.raises(Refusal, match="Finding 1 is undecided"):
        review.sign()


def test_report_first_release_signature_names_hidden_large_finding(tmp_path):
    store_first_release_event(
        make_analysis(SCAN, NODULE_CENTERS_LPS_MM[1:2], (25,), fp_rates=(1.5,))
    )
    with Review(SCAN).store.open_scan_log(SCAN.fingerprint) as log:
        log.append_event("signed", rejected=[], fp_per_scan=1.0)
    report = read_report(Review(SCAN), tmp_path)
    assert "is large or suspicious and was not reviewed" in report
    assert "Signed by reader one" in report


def test_report_lesion_over_30_mm_is_headed_mass(tmp_path):
    scan = make_noise_scan(geometry=Geometry((80, 60, 30), (1.0, 1.0, 2.0)))
    review = Review(scan)
    review.add_analysis(make_analysis(scan, [(25, 30, 30), (65, 30, 30)], (40, 8)))
    for label in (1, 2):
        review.decide(label, "accepted")
    lines = read_report(review, tmp_path).splitlines()
    assert {"Mass 1", "Nodule 2"} <= {line.partition(":")[0] for line in lines}


def test_series_description_with_name_is_not_stored(tmp_path, isolated_home):
    for series in ("1.2.3", "1.2.4"):
        write_series(tmp_path / "ct", SCAN.hu, series_uid=series, SeriesDescription="Zyxwv chest")
    scan = open_scan(tmp_path / "ct")
    analysis = replace(make_analysis(scan), warnings=scan.warnings)
    result_directory = write_result(tmp_path / "out", scan, analysis)
    review = Review(scan)
    review.add_analysis(analysis)
    review.decide(1, "accepted")
    assert "Of 2 CT series" in read_report(review, tmp_path)
    for path in (tmp_path / "report.txt", result_directory / "findings.json", review.store.path):
        assert b"Zyxwv" not in path.read_bytes()


def test_series_description_of_two_studies_is_not_in_refusal(tmp_path):
    for study in ("1.8", "1.9"):
        write_series(
            tmp_path,
            SCAN.hu,
            series_uid=f"{study}.{study[-1]}",
            study_uid=study,
            SeriesDescription="Zyxwv",
        )
    with pytest.raises(Refusal, match="not of one study") as refusal:
        open_scan(tmp_path)
    assert "Zyxwv" not in str(refusal.value)


def test_report_first_release_warning_omits_series_description(tmp_path):
    warning = "Of 2 CT series, #1 (20 CT images, axial, 2 mm, Zyxwv (chest)) was opened."
    store_first_release_event(make_search(warnings=(warning,)))
    review = Review(SCAN)
    review.decide(1, "accepted")
    assert "#1 (20 CT images, axial, 2 mm) was opened." in read_report(review, tmp_path)


def test_import_segment_name_is_printed_but_not_stored(tmp_path, run_cli):
    grid = Geometry((60, 60, 60), (2.0, 2.0, 2.0))
    scan = make_noise_scan(geometry=grid)
    write_volume(tmp_path / "ct.nii", scan.hu, grid)
    labels = np.ones(grid.shape_zyx, np.uint8)
    labels[28:32, 28:32, 28:32] = 2
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing(grid.spacing_xyz_mm)
    for index, name in enumerate(("Zyxwv", "nodule")):
        fields = {"ID": index, "Name": name, "LabelValue": index + 1, "Layer": 0}
        for key, value in fields.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, tmp_path / "other.seg.nrrd")
    assert "Zyxwv" in run_cli("import", tmp_path / "ct.nii", tmp_path / "other.seg.nrrd")[1]
    review = Review(scan)
    assert "left out" in review.state.warnings[0]
    assert b"Zyxwv" not in review.store.path.read_bytes()
