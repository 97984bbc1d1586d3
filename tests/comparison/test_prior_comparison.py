from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import SimpleITK as sitk

from napari_lungai import Refusal, Review, Scan, analyze, compare, open_scan, write_report
from napari_lungai.comparison import prior_comparison
from napari_lungai.comparison.registration import ScanRegistration, register_scans
from napari_lungai.core.findings import Finding
from napari_lungai.core.lung_anatomy import LungAnatomy
from napari_lungai.core.scan import ScanHeader
from napari_lungai.report.radiology_report import RadiologyReport
from napari_lungai.review.priors.prior_exam import PriorExam, PriorNodule
from support.follow_up_simulation import FollowUpSimulator
from support.synthetic_data import (
    LIDC_0001_NODULE_LPS_MM,
    NODULE_CENTERS_LPS_MM,
    SCAN_GEOMETRY,
    make_analysis,
    make_ellipsoid_mask,
    make_noise_scan,
    write_dicom_slices,
)

INTERVAL_DAYS, VOLUME_RATIO = 300, 2.0


@pytest.fixture(scope="module")
def three_nodules(shared_directory):
    """Return a real scan, cropped to its lungs to shorten the simulation of a follow-up."""
    scan = open_scan(sorted((shared_directory / "data/scans").glob("*.nii.gz"))[0])
    anatomy = LungAnatomy.from_scan(scan)
    points_lps_mm = anatomy.geometry.to_lps_mm(np.argwhere(anatomy.air_mask))
    box = scan.geometry.compute_bounding_box(points_lps_mm, margin_mm=30)
    return Scan.from_voxels(scan.name, scan.hu[box], scan.geometry.crop_to_box(box))


def accept_top_findings(scan, count):
    review = Review(scan)
    review.add_analysis(analyze(scan))
    for finding in review.findings[:count]:
        review.decide(finding.label, "accepted")
    return review


def test_compare_real_scan_matches_all_nodules_and_gives_doubling_time(three_nodules, tmp_path):
    earlier = replace(three_nodules, header=ScanHeader(study_date=date(2026, 1, 1)))
    before = accept_top_findings(earlier, 3).findings[:3]
    grown = sorted(before, key=lambda item: item.mask.volume_mm3)[1]
    follow_up = FollowUpSimulator(
        earlier, grown.center_lps_mm, grown.mask.bounding_radius_mm, VOLUME_RATIO
    )
    review = accept_top_findings(follow_up.create_scan(study_date=date(2026, 10, 28)), 3)
    review.compare_with(compare(review.scan, earlier).prior)

    case = Review(review.scan).case
    for label in (1, 2, 3):
        prior_center_lps_mm = follow_up.to_prior_lps_mm(
            review.get_reviewed_finding(label).mask.center_lps_mm
        )
        match, change = case.prior_matches[label], case.change(label)
        assert np.linalg.norm(match.mask.center_lps_mm - prior_center_lps_mm) < 3
        if match.mask.has_same_voxels(grown.mask):
            assert change.doubling_days == pytest.approx(INTERVAL_DAYS, rel=0.15)
            assert (
                change.state,
                change.exceeds_measurement_error,
                case.get_lung_rads_category(label),
            ) == (
                "grown",
                True,
                "4B",
            )
        else:
            assert change.state == "stable"
    assert not [item for item in case.unmatched_prior_nodules if item.status == "confirmed"]
    write_report(review, tmp_path / "r.html", prior=earlier)
    assert (tmp_path / "r.html").read_text("utf-8").count("data:image/png") == 12


def test_compare_other_patient_without_headers_is_refused(three_nodules, lidc_0001_directory):
    with pytest.raises(Refusal, match="another patient"):
        compare(three_nodules, open_scan(lidc_0001_directory))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PatientID": "B", "StudyDate": "20250101"}, "another patient ID"),
        ({"PatientID": "A", "StudyDate": "20270101"}, "later than this scan"),
        ({"PatientID": "a", "PatientSex": "F"}, "another sex"),
    ],
)
def test_compare_mismatched_or_later_header_is_refused(tmp_path, tags, cause):
    write_dicom_slices(
        tmp_path / "now", make_noise_scan().hu, PatientID="A", PatientSex="M", StudyDate="20260101"
    )
    write_dicom_slices(tmp_path / "then", make_noise_scan(1).hu, **tags)
    with pytest.raises(Refusal, match=cause):
        compare(open_scan(tmp_path / "now"), open_scan(tmp_path / "then"))


def test_compare_scan_with_itself_is_refused():
    with pytest.raises(Refusal, match="very scan"):
        compare(make_noise_scan(), make_noise_scan(name="copy"))


def test_followed_nodule_stays_visible_and_rejected_mark_is_unmatched():
    scan, adjacent_lps_mm = make_noise_scan(), NODULE_CENTERS_LPS_MM[2] + (5, 0, 0)
    review = Review(scan)
    review.add_analysis(
        make_analysis(scan, [adjacent_lps_mm, NODULE_CENTERS_LPS_MM[2]], (3, 6), fp_rates=(0.1, 8))
    )
    nodule = review.case.nodule(2)
    earlier = PriorNodule(
        make_ellipsoid_mask(SCAN_GEOMETRY, adjacent_lps_mm, 6),
        tuple(adjacent_lps_mm),
        nodule,
        "confirmed",
    )
    review.compare_with(PriorExam("earlier", 365, (earlier,)))
    review.decide(1, "rejected")
    assert (list(review.case.prior_matches), list(review.case.get_visible_findings(1))) == (
        [2],
        [1, 2],
    )
    review.set_prior_match(2, None)
    assert review.case.change(2).state == "new"


def test_nodule_outside_other_scan_is_neither_new_nor_resolved(lidc_0001_directory):
    whole = open_scan(lidc_0001_directory)
    box = (slice(0, 70), slice(0, 512), slice(0, 512))
    bases = Scan.from_voxels("abdomen", whole.hu[box].copy(), whole.geometry.crop_to_box(box))
    near = whole.geometry.crop_to_box(
        whole.geometry.compute_bounding_box(LIDC_0001_NODULE_LPS_MM, 10)
    )
    added_finding = Finding(1, 0.9, 0.1, make_ellipsoid_mask(near, LIDC_0001_NODULE_LPS_MM, 7), 0.1)
    bases = replace(
        bases, header=ScanHeader(study_date=date(1900, 1, 1))
    )  # as an anonymiser leaves it
    whole = replace(whole, header=ScanHeader(study_date=date(2026, 1, 1)))
    review, later = Review(whole), Review(bases)
    review.add_finding(added_finding, {})
    review.overrule(1, type="solid")
    later.sign(nothing_found=True)

    review.compare_with(compare(whole, bases).prior)
    assert (review.case.change(1).state, review.case.get_lung_rads_category(1)) == (
        "not covered",
        "3",
    )
    assert "outside the prior" in RadiologyReport(review).render_text().split("IMPRESSION")[1]
    review.set_prior_match(1, None)
    assert review.case.change(1).state == "new"

    later.compare_with(compare(replace(bases, header=ScanHeader()), whole).prior)
    assert not [item for item in later.case.unmatched_prior_nodules if item.status == "confirmed"]
    assert "outside this scan" in RadiologyReport(later).render_text().split("IMPRESSION")[1]


def test_register_scans_with_only_apices_aligns(shared_directory):
    whole = open_scan(next((shared_directory / "data/scans").glob("*4919.nii.gz")))
    box = (slice(182, len(whole.hu)), slice(0, 512), slice(0, 512))
    neck = Scan.from_voxels("neck", whole.hu[box].copy(), whole.geometry.crop_to_box(box))
    point_lps_mm = whole.geometry.to_lps_mm([205, 280, 180])
    assert np.linalg.norm(register_scans(whole, neck).to_prior(point_lps_mm) - point_lps_mm) < 3


@pytest.mark.parametrize(("fp_per_scan", "is_reported"), [(0.5, True), (4.0, False)])
def test_report_lists_large_unreviewed_prior_mark_only_within_default_rate(
    monkeypatch, fp_per_scan, is_reported
):
    identity = sitk.AffineTransform(3)
    registration = ScanRegistration(identity, identity, vessel_correlation=1.0)
    monkeypatch.setattr(prior_comparison, "register_scans", lambda *_: registration)
    prior_review = Review(make_noise_scan(1))
    analysis = make_analysis(prior_review.scan, NODULE_CENTERS_LPS_MM[1:2], [17], [fp_per_scan])
    prior_review.add_analysis(analysis)
    assert list(prior_review.case.get_visible_findings(0)) == [1]

    review = Review(make_noise_scan())
    review.compare_with(compare(review.scan, prior_review.scan).prior)
    review.sign(nothing_found=True)
    assert ("is not identified" in RadiologyReport(review).render_text()) is is_reported
