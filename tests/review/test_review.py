import csv
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from napari_lungai import Refusal, Review, export_csv
from napari_lungai.review.event_store import EventStore
from support.synthetic_data import (
    NODULE_CENTERS_LPS_MM,
    SCAN_GEOMETRY,
    make_analysis,
    make_ellipsoid_mask,
    make_noise_scan,
)


@pytest.fixture
def scan():
    return make_noise_scan()


@pytest.fixture
def review(scan):
    review = Review(scan)
    review.add_analysis(make_analysis(scan))
    return review


def get_verdicts(review):
    return {finding.label: review.verdict(finding.label) for finding in review.findings}


def test_review_of_renamed_scan_restores_decisions_and_masks(review, scan):
    review.decide(1, "accepted")
    review.decide(3, "rejected")
    reopened = Review(make_noise_scan(name="moved"))
    assert get_verdicts(reopened) == {1: "accepted", 2: "undecided", 3: "rejected"}
    for stored, made in zip(reopened.findings, make_analysis(scan).findings, strict=True):
        assert np.array_equal(stored.mask.voxels, made.mask.voxels)
        assert stored.mask.geometry == made.mask.geometry


def test_review_of_other_scan_or_reader_is_empty(review, scan):
    assert not Review(make_noise_scan(seed=1)).findings
    assert not Review(scan, EventStore.from_reader("../reader two")).findings
    assert Review(scan, EventStore.from_reader("Reader  One")).findings


def test_undo_after_restart_restores_each_earlier_verdict(review, scan):
    review.decide(1, "accepted")
    review.decide(1, "rejected")
    assert Review(scan).undo().data["verdict"] == "rejected"
    assert Review(scan).verdict(1) == "accepted"
    assert [review.undo().data["label"], review.undo()] == [1, None]
    assert Review(scan).verdict(1) == "undecided"


def test_review_in_two_windows_keeps_all_decisions(review, scan):
    other = Review(scan)
    review.decide(1, "accepted")
    other.decide(2, "rejected")
    review.decide(3, "accepted")
    assert get_verdicts(Review(scan)) == {1: "accepted", 2: "rejected", 3: "accepted"}


def test_add_analysis_repeated_changes_nothing(review, scan):
    review.decide(2, "accepted")
    before = get_verdicts(review)
    review.add_analysis(make_analysis(scan))
    assert get_verdicts(review) == before


def test_add_analysis_of_new_model_replaces_only_undecided_findings(review, scan):
    review.decide(1, "accepted")
    review.decide(2, "rejected")
    review.add_analysis(make_analysis(scan, NODULE_CENTERS_LPS_MM[1:], diameters_mm=(11, 9)))
    assert get_verdicts(Review(scan)) == {1: "accepted", 2: "rejected", 4: "undecided"}


def test_decide_when_saving_fails_leaves_state_unchanged(review):
    with closing(sqlite3.connect(review.store.path)) as connection:
        connection.execute(
            "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'disk full'); END"
        )
    with pytest.raises(Refusal, match="disk full"):
        review.decide(1, "accepted")
    assert review.verdict(1) == "undecided"


def test_store_newer_or_corrupt_is_refused_and_unchanged(review, scan):
    with closing(sqlite3.connect(review.store.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(Refusal, match="newer"):
        Review(scan)
    review.store.path.write_bytes(b"damaged" * 100)
    with pytest.raises(Refusal, match="cannot be read"):
        Review(scan)
    assert review.store.path.read_bytes() == b"damaged" * 100


def test_export_csv_lists_every_finding_with_verdict(review, tmp_path):
    review.decide(2, "rejected")
    export_csv(review, tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["verdict"] for row in rows] == ["undecided", "rejected", "undecided"]
    assert rows[1]["reader"] == "reader one"
    assert [float(rows[1][f"coord{axis}"]) for axis in "XYZ"] == pytest.approx(
        NODULE_CENTERS_LPS_MM[1], abs=0.1
    )
    assert float(rows[1]["diameter_mm"]) == pytest.approx(12, abs=0.3)


def test_reason_confidence_and_comment_are_restored_as_text(review, scan, tmp_path):
    review.decide(1, "rejected", "vessel")
    review.decide(2, "unsure")
    review.rate(2, 3)
    review.comment(2, "=HYPERLINK(1)")
    export_csv(Review(scan), tmp_path / "out.csv")
    first, second, _ = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert first["reason"] == "vessel"
    assert (second["verdict"], second["confidence"]) == ("unsure", "3")
    assert second["comment"] == "'=HYPERLINK(1)"


@pytest.mark.parametrize(
    "step",
    [
        lambda review: review.decide(9, "accepted"),
        lambda review: review.decide(1, "maybe"),
        lambda review: review.decide(1, "accepted", "vessel"),
        lambda review: review.rate(1, 6),
        lambda review: review.overrule(1, volume_mm3=-1),
        lambda review: review.overrule(1, colour="red"),
        lambda review: review.describe_patient(age=650),
        lambda review: review.merge(1, 1),
        lambda review: review.set_prior_match(1, None),
        lambda review: review.sign(),
    ],
)
def test_edit_invalid_is_refused_and_stores_nothing(review, scan, step):
    with pytest.raises(Refusal):
        step(review)
    assert len(Review(scan).events) == 1


def test_correct_updates_measurements_and_keeps_original_mask(review, scan):
    review.decide(1, "accepted")
    before = review.case.nodule(1).volume_mm3
    review.correct(1, make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[0], 10))
    reopened = Review(scan)
    assert reopened.case.nodule(1).volume_mm3 == pytest.approx(524, rel=0.05)
    assert reopened.get_reviewed_finding(1).original.mask.volume_mm3 == pytest.approx(
        before, abs=0.01
    )
    reopened.correct(1, None)
    assert reopened.case.nodule(1).volume_mm3 == before


def test_correct_overlapping_neighbor_gains_none_of_its_voxels(review):
    review.correct(1, make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[0], 60))
    assert (
        not review.get_reviewed_finding(1)
        .mask.contains_points(review.get_reviewed_finding(2).mask.points_lps_mm)
        .any()
    )
    with pytest.raises(Refusal, match="merge"):
        review.correct(3, review.get_reviewed_finding(2).mask)


def test_overrule_axis_changes_category(review):
    review.decide(1, "accepted")
    review.overrule(1, type="solid", long_axis_mm="20", short_axis_mm=12)
    assert (review.case.nodule(1).mean_diameter_mm, review.case.get_lung_rads_category(1)) == (
        16,
        "4B",
    )
    review.overrule(1, long_axis_mm=None, short_axis_mm=None)
    assert review.case.nodule(1).mean_diameter_mm == pytest.approx(6, abs=0.4)


def test_assessment_includes_only_accepted_findings(review):
    review.decide(2, "unsure")
    review.decide(3, "rejected")
    assert review.case.assessment.scan["Lung-RADS"].outcome == "1"


def test_add_merge_and_split_are_undone_and_redone(review, scan):
    missed = replace(
        review.findings[0],
        mask=make_ellipsoid_mask(SCAN_GEOMETRY, SCAN_GEOMETRY.to_lps_mm((4, 30, 10)), 6),
    )
    halves = review.get_reviewed_finding(2).mask.subtract_mask(
        make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[1] + (30, 0, 0), 60)
    )

    def capture_state(current):
        return [
            (entry.label, entry.verdict, entry.mask.volume_mm3)
            for entry in current.case.get_visible_findings(1).values()
        ]

    states = [capture_state(review)]
    for step in (
        lambda: review.add_finding(missed, {}),
        lambda: review.split_finding(2, replace(missed, mask=halves), {}),
        lambda: review.merge(2, 5),
    ):
        step()
        states.append(capture_state(review))
    assert [len(state) for state in states] == [3, 4, 5, 4]
    assert states[3][1] == states[0][1]
    for expected in states[-2::-1]:
        review.undo()
        assert capture_state(Review(scan)) == expected
    for expected in states[1:]:
        review.redo()
        assert capture_state(Review(scan)) == expected


def test_add_finding_of_known_nodule_accepts_it_without_duplicate(review):
    assert review.add_finding(review.findings[2], {}) == 3
    assert get_verdicts(review) == {1: "undecided", 2: "undecided", 3: "accepted"}


def test_add_analysis_keeps_undecided_finding_with_correction_or_comment(review, scan):
    review.correct(1, make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[0], 9))
    review.comment(2, "look again")
    review.add_analysis(make_analysis(scan, []))
    assert list(get_verdicts(review)) == [1, 2]


def test_sign_nothing_found_holds_until_next_edit(review, scan):
    review.sign(nothing_found=True)
    assert Review(scan).state.signed_at
    assert set(get_verdicts(review).values()) == {"rejected"}
    review.decide(1, "accepted")
    assert not review.state.signed_at
    with pytest.raises(Refusal, match="1 is accepted"):
        review.sign(nothing_found=True)
    review.undo()
    assert review.state.signed_at
