"""A reader's store that holds every kind of event."""

import hashlib
from pathlib import Path

import pytest

import napari_lungai as lungai
from compatibility.internals import get_facts, get_prior, get_signing_time
from compatibility.support.commands import run_command
from compatibility.support.expectations import (
    assert_keeps_names,
    assert_matches_release,
    collect_key_paths,
    load_expected,
)
from compatibility.support.stored_files import read_column_names, read_events, read_rows

pytestmark = pytest.mark.usefixtures("released_files")

STORE_PATH = Path("home/readers/reader-one-082c5be3.sqlite")
SCAN_PATHS = {
    "current": "scans/current",
    "prior": "scans/prior.nii.gz",
    "negative": "scans/negative.nii.gz",
}
# The other columns are computed by measurements and guidelines, which may be corrected.
STORED_COLUMNS = [
    *("seriesuid", "coordX", "coordY", "coordZ", "probability", "label", "fp_per_scan"),
    *("diameter_mm", "suspicion", "verdict", "reader", "decided_at", "reason", "confidence"),
    *("comment", "origin", "corrected", "overruled", "fingerprint", "models"),
]


def open_review(scan_name):
    return lungai.Review(lungai.open_scan(SCAN_PATHS[scan_name]))


def export_rows(review, columns=None):
    lungai.export_csv(review, "review.csv")
    return read_rows("review.csv", columns)


def test_fixture_store_contains_every_event_kind():
    assert {event["kind"] for event in read_events(STORE_PATH)} == {
        *("analysis", "verdict", "note", "overrule", "added", "split", "outline", "merge"),
        *("patient", "exam", "prior", "no_prior", "pair", "signed", "undo", "redo"),
    }


@pytest.mark.parametrize("scan_name", SCAN_PATHS)
def test_review_of_released_store_restores_decisions(scan_name):
    review = open_review(scan_name)
    state = {
        "rows": export_rows(review, STORED_COLUMNS),
        "signing_time": get_signing_time(review),
        **get_facts(review),
    }

    assert_matches_release(f"store/{scan_name}", state)


def test_review_of_released_store_restores_masks_and_scores():
    findings = [
        {
            "shape": finding.mask.voxels.shape,
            "sha256": hashlib.sha256(finding.mask.voxels.tobytes()).hexdigest()[:16],
            "volume_range_mm3": finding.volume_range_mm3,
            "suspicion_range": finding.suspicion_range,
            "ratings": dict(finding.ratings),
        }
        for finding in open_review("current").findings
    ]

    assert_matches_release("store/findings", findings)


def test_review_of_released_store_restores_overrules():
    rows = export_rows(open_review("current"))
    overrules = [{name: row[name] for name in row["overruled"].split()} for row in rows]

    assert_matches_release("store/overrules", overrules)


def test_review_of_released_store_restores_prior_and_pairs():
    rows = export_rows(open_review("current"), ["label", "verdict", "change", "doubling_days"])

    assert_matches_release("store/changes", [row for row in rows if row["verdict"] == "accepted"])


def test_undo_of_released_events_restores_each_earlier_state():
    review = open_review("current")
    states = []
    while review.undo():
        verdicts = (f"{item.label}:{review.verdict(item.label)}" for item in review.findings)
        voxel_count = sum(int(finding.mask.voxels.sum()) for finding in review.findings)
        states.append(f"{' '.join(verdicts)}; {voxel_count} voxels")

    assert_matches_release("store/undo-states", states)


@pytest.mark.parametrize("scan_name", ["current", "negative"])
def test_report_of_released_signature_is_signed_and_changes_no_event(scan_name):
    events = read_events(STORE_PATH)

    text = run_command(f"report {SCAN_PATHS[scan_name]}")

    assert "2025-03-01" in text.rpartition("Reader Ü. One")[2]
    assert "DRAFT" not in text
    assert read_events(STORE_PATH) == events


def test_store_when_deleted_is_restored_from_released_spare():
    events = read_events(STORE_PATH)
    STORE_PATH.unlink()

    with pytest.raises(lungai.Refusal):
        open_review("current")

    assert open_review("current").verdict(4) == "unsure"
    assert read_events(STORE_PATH) == events


def test_review_when_appending_writes_released_keys():
    released_events = read_events(STORE_PATH)
    review = open_review("current")
    prior = get_prior(review)
    review.decide(4, "rejected", "vessel")
    review.rate(1, 2)
    review.comment(1, "changed")
    review.overrule(1, lobe="middle")
    review.correct(2, None)
    review.merge(2, 3)
    review.describe_patient(age=65)
    review.describe_exam(significant=False)
    review.compare_with(None)
    review.compare_with(prior)
    review.undo()
    review.redo()
    review.sign()

    events = read_events(STORE_PATH)
    new_events = [{event["kind"]: event["data"]} for event in events[len(released_events) :]]
    assert events[: len(released_events)] == released_events
    assert_keeps_names("store/event-keys", collect_key_paths(new_events))


def test_review_given_each_released_choice_stores_it_verbatim():
    review = open_review("prior")
    choices = load_expected("store/choices")
    setters = {
        "patient": review.describe_patient,
        "exam": review.describe_exam,
        "overrule": lambda **fields: review.overrule(1, **fields),
    }
    for kind, set_fields in setters.items():
        for field, values in choices[kind].items():
            for value in values:
                set_fields(**{field: value})
                event = read_events(STORE_PATH)[-1]
                assert (event["kind"], event["data"]["changes"]) == (kind, {field: value})
    for reason in choices["reasons"]:
        review.decide(2, "rejected", reason)
        assert read_events(STORE_PATH)[-1]["data"]["reason"] == reason


def test_export_csv_of_review_keeps_released_columns():
    lungai.export_csv(open_review("current"), "review.csv")

    assert_keeps_names("store/csv-columns", read_column_names("review.csv"))
