"""The names and keywords that docs/python.md shows.

They are strings here, so that a refactoring tool does not rename them along with the code.
"""

from inspect import Parameter, signature
from operator import attrgetter
from pathlib import Path
from threading import Event

import pytest

import napari_lungai as lungai
from compatibility.internals import get_prior

pytestmark = pytest.mark.usefixtures("released_files")

# The parameters after `*` need only be accepted as keywords.
SIGNATURES = {
    "phantom": "",
    "open_scan": "path",
    "Scan.from_voxels": "name hu_zyx geometry",
    "Geometry": "size_xyz spacing_xyz_mm origin_lps_mm direction",
    "analyze": "scan models progress * fp_per_scan lung_crop at_lps_mm",
    "load_models": "folder device",
    "Progress": "report cancel",
    "compare": "scan earlier * same_patient",
    "write_report": "review path prior identify",
    "export_csv": "review path",
    "Review": "scan",
    "Review.add_analysis": "self analysis",
    "Review.compare_with": "self prior",
    "Review.verdict": "self label",
    "Review.decide": "self label verdict reason",
    "Review.rate": "self label confidence",
    "Review.comment": "self label text",
    "Review.correct": "self label mask",
    "Review.merge": "self label other",
    "Review.overrule": "self label",
    "Review.describe_patient": "self",
    "Review.describe_exam": "self",
    "Review.sign": "self * nothing_found",
    "Review.undo": "self",
    "Review.redo": "self",
}


def list_missing_attributes(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


@pytest.mark.parametrize("name", SIGNATURES)
def test_callable_accepts_released_parameters(name):
    positional_text, _, keyword_text = SIGNATURES[name].partition("*")
    positional_names = positional_text.split()
    parameters = signature(attrgetter(name)(lungai)).parameters

    assert list(parameters)[: len(positional_names)] == positional_names
    assert set(keyword_text.split()) <= set(parameters)
    for parameter in parameters.values():
        if parameter.name in positional_names:
            assert parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
        elif parameter.kind is not Parameter.VAR_KEYWORD:
            assert parameter.default is not Parameter.empty, parameter.name


def test_package_exports_released_names():
    top_level_names = {name.partition(".")[0] for name in SIGNATURES}

    assert set(lungai.__all__) >= top_level_names | {"Refusal", "Cancelled"}


def test_analysis_and_scan_have_released_attributes():
    scan = lungai.open_scan("scans/unread.nii.gz")

    analysis = lungai.analyze(scan, lung_crop=True, at_lps_mm=[(-27.8, 52, -271.5)])

    (finding,) = analysis.findings
    assert not list_missing_attributes(scan, "hu geometry")
    assert not list_missing_attributes(analysis, "findings marks models seconds warnings")
    assert not list_missing_attributes(finding, "label center_lps_mm probability suspicion mask")
    measurement_names = {"diameter_mm", "long_axis_mm", "short_axis_mm", "volume_mm3"}
    assert set(attrgetter("measurements")(finding)) >= measurement_names


def test_case_has_released_attributes():
    review = lungai.Review(lungai.open_scan("scans/current"))
    get_nodule, get_change = attrgetter("case.nodule", "case.change")(review)
    scan_advice, nodule_advice = attrgetter("case.assessment.scan", "case.assessment.nodules")(
        review
    )

    assert attrgetter("mean_diameter_mm")(get_nodule(**{"label": 1})) == 10
    assert get_change(**{"label": 1}) is not None
    guideline_names = ["Lung-RADS", "Fleischner", "BTS"]
    advice_items = [scan_advice[name] for name in guideline_names]
    advice_items += [
        nodule_advice[1][name] for name in [*guideline_names, "Brock", "Mayo", "Herder"]
    ]
    for advice in advice_items:
        assert not list_missing_attributes(advice, "outcome risk text rule needs notes")


def test_compare_result_has_prior_that_review_accepts():
    scan = lungai.phantom()
    earlier = lungai.Scan.from_voxels("earlier", scan.hu + 1, scan.geometry)
    lungai.Review(earlier).sign(nothing_found=True)  # So that `compare` runs no detector.
    review = lungai.Review(scan)

    comparison = lungai.compare(scan, earlier, same_patient=True)
    review.compare_with(attrgetter("prior")(comparison))

    assert get_prior(review) is not None


@pytest.mark.parametrize(
    ("suffix", "marker"), [(".pdf", b"%PDF"), (".html", b"<html"), (".txt", b"quoted")]
)
def test_write_report_of_released_review_writes_each_format(suffix, marker):
    lungai.write_report(lungai.Review(lungai.open_scan("scans/current")), f"report{suffix}")

    assert marker in Path(f"report{suffix}").read_bytes()


def test_analyze_when_cancelled_raises_cancelled():
    cancel_event = Event()
    cancel_event.set()
    progress = lungai.Progress(lambda stage, fraction: None, cancel_event)

    with pytest.raises(attrgetter("Cancelled")(lungai)):
        lungai.analyze(lungai.open_scan("scans/unread.nii.gz"), progress=progress)
