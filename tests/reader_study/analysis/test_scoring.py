import csv
import json

import numpy as np
import openpyxl
import pytest

from napari_lungai.core.findings import Finding
from napari_lungai.io.volumes.mask_files import read_masks
from napari_lungai.reader_study.adjudication import AdjudicationReview, is_adjudicated
from napari_lungai.reader_study.analysis.nodule_labels import read_labeled_nodules
from napari_lungai.reader_study.reference_standard import ReferenceStandard
from support.study_factory import (
    AIDED_AFTER_ARM,
    UNAIDED_ARM,
    add_reader_finding,
    make_study,
    open_next_case,
    read_next_case,
    read_session,
    write_scans,
)
from support.synthetic_data import NODULE_CENTERS_LPS_MM, SCAN_GEOMETRY, make_ellipsoid_mask

FORMULA, SCRIPT = "=HYPERLINK(1)", "<script>alert(1)</script>"


def list_reference_classes(reference_standard):
    return [
        str(lesion.reference_class) for lesion in reference_standard.lesions_by_case["case-001"]
    ]


def read_rows(file):
    with file.open(encoding="utf-8", newline="") as text:
        return list(csv.DictReader(text))


@pytest.fixture
def panel(tmp_path):
    """Of four readers, three keep the first place, two the second and one the third."""
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM], readers=list("ABCD"))
    for reader, positions in zip("ABCD", [(0, 1, 2), (0, 1), (0,), ()], strict=True):
        read_next_case(study, reader, positions)
    return study


def test_vote_gives_nodules_exclusions_and_false_positives(panel, run_cli):
    assert list_reference_classes(ReferenceStandard.from_study(panel)) == [
        "nodule",
        "excluded",
        "false",
    ]
    assert list_reference_classes(ReferenceStandard.from_study(panel, votes=2)) == [
        "nodule",
        "nodule",
        "false",
    ]
    measures = json.loads(run_cli("study", "analyze", panel.directory, "--json")[1])["measures"]
    assert [item["value"] for item in measures["sensitivity"]["readers"][0]] == [1, 1, 1, 0]
    assert [item["value"] for item in measures["fp_per_scan"]["readers"][0]] == [1, 0, 0, 0]


def test_adjudication_overrides_vote_and_its_mask_is_exported(panel, run_cli, tmp_path):
    adjudication = AdjudicationReview(
        ReferenceStandard.from_study(panel), "case-001", panel.load_scan("case-001")
    )
    for label, verdict in enumerate(["unsure", "rejected", "accepted"], 1):
        adjudication.decide(label, verdict)
    adjudication.correct(
        3, outline := make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[2], 5)
    )
    assert list_reference_classes(ReferenceStandard.from_study(panel)) == [
        "excluded",
        "false",
        "nodule",
    ]
    reopened = AdjudicationReview(
        ReferenceStandard.from_study(panel), "case-001", panel.load_scan("case-001")
    )
    assert len(reopened.findings) == 3
    assert run_cli("study", "export", panel.directory, "--out", tmp_path / "out")[0] == 0
    masks, grid = read_masks(tmp_path / "out/masks/case-001.nii.gz")
    assert (list(masks), grid.size_xyz) == ([3], SCAN_GEOMETRY.size_xyz)
    assert masks[3].has_same_voxels(outline)


def test_adjudicator_merge_gives_one_nodule_found_by_both_readers(tmp_path):
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM])
    read_next_case(study, "A", (1,))
    read_next_case(study, "B", (2,))
    adjudication = AdjudicationReview(
        ReferenceStandard.from_study(study), "case-001", study.load_scan("case-001")
    )
    adjudication.merge(1, 2)
    adjudication.decide(1, "accepted")
    (lesion,) = ReferenceStandard.from_study(study).lesions_by_case["case-001"]
    assert (lesion.reference_class, lesion.voters) == ("nodule", {"A", "B"})


def test_cad_mark_outcomes_are_counted(tmp_path, run_cli):
    write_scans(tmp_path / "warm-up", 1, first_seed=50)
    table = "".join(
        f"1.2.77{n},{','.join(map(str, NODULE_CENTERS_LPS_MM[0]))},6\n" for n in (0, 1, 50)
    )
    (tmp_path / "truth.csv").write_text(f"seriesuid,coordX,coordY,coordZ,diameter_mm\n{table}")
    study = make_study(
        tmp_path,
        4,
        arms=[AIDED_AFTER_ARM],
        truth={"reference": "truth.csv"},
        practice="warm-up",
    )
    read_session(study, "A", nodule_indices=(0,))
    for _ in range(5):
        (review := open_next_case(study, "B")).lock_read()
        review.reveal_cad_marks(study)
        for label in (1, 2):
            review.decide(label, "accepted")
            review.rate(label, 3)
        review.correct(1, make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[0], 8))
        review.lock_read()
    figures = json.loads(run_cli("study", "analyze", study.directory, "--json")[1])
    assert figures["arms"] == ["second look, first read", "second look"]
    assert (figures["normal_cases"], figures["diseased_cases"]) == (2, 2)
    values = {
        name: [[item["value"] for item in arm] for arm in measure["readers"]]
        for name, measure in figures["measures"].items()
    }
    assert values["sensitivity"] == [[1, 0], [1, 1]]
    assert values["fp_per_scan"] == [[0.5, 0], [0.5, 1.5]]
    assert values["false_marks_kept"][1] == pytest.approx([2 / 6, 1])
    assert figures["measures"]["fp_per_scan"]["model"]["value"] == 1.5
    assert [value for _, value in values["seconds"]] == [0, 0] and values["seconds"][1][0] == 60

    output_directory = tmp_path / "out"
    assert run_cli("study", "export", study.directory, "--out", output_directory)[0] == 0
    for file in ("ratings/marks.csv", "rjafroc.xlsx"):
        back = json.loads(run_cli("evaluate", "readers", output_directory / file, "--json")[1])
        assert sorted(back["fom_mean"]) == pytest.approx(sorted(figures["fom_mean"]))
        assert back["p"] == pytest.approx(figures["p"])
    tables = (
        f"--{name}={output_directory}/luna16/{name}.csv" for name in ("reference", "excluded")
    )
    scored = run_cli(
        *("evaluate", "detection", output_directory / "luna16/model.csv", *tables),
        *("--scans", output_directory / "luna16/seriesuids.csv", "--json"),
    )
    assert json.loads(scored[1])["sensitivity"][-1] == 1


def test_unfinished_study_is_flagged_and_partly_exported(tmp_path, run_cli):
    study = make_study(tmp_path, 3, arms=[UNAIDED_ARM])
    status, _, error = run_cli("study", "analyze", study.directory)
    assert (status, "No case has been finished" in error) == (2, True)
    read_session(study, "A")
    read_next_case(study, "B")
    status, output, error = run_cli("study", "analyze", study.directory, "--json")
    assert not json.loads(output)["complete"]
    for text in (error, (study.directory / "report.html").read_text("utf-8")):
        assert "unfinished: 2 of its 3 cases" in text

    status, _, error = run_cli(
        "study", "export", study.directory, "--out", output_directory := tmp_path / "out"
    )
    assert (status, "2 of the 6 planned" in error, "RJafroc" in error) == (0, True, True)
    assert len(read_rows(output_directory / "findings.csv")) == 4
    assert not (output_directory / "rjafroc.xlsx").exists()
    assert (
        run_cli(
            "study", "export", study.directory, f"--out={output_directory}2", "--layout", "rjafroc"
        )[0]
        == 2
    )


def test_export_escapes_formulas_and_scripts(tmp_path, run_cli):
    questions = [
        {"name": FORMULA, "per": "finding", "choices": [FORMULA, SCRIPT]},
        {"name": SCRIPT, "per": "scan"},
    ]
    names = [FORMULA, SCRIPT]
    arms = [{"name": name, "kind": "unaided"} for name in names]
    study = make_study(tmp_path, arms=arms, readers=names, questions=questions, title=SCRIPT)
    for text in names * 4:
        review = open_next_case(study, text)
        review.comment(label := add_reader_finding(review, 0), text)
        review.set_answer(label, FORMULA, text)
        review.set_answer(None, SCRIPT, text)
        review.lock_read()
    output_directory = tmp_path / "out"
    assert run_cli("study", "export", study.directory, "--out", output_directory) == (
        0,
        f"{output_directory}\n",
        "",
    )
    assert run_cli("study", "analyze", study.directory)[0] == 0

    assert {row["comment"] for row in read_rows(output_directory / "findings.csv")} == {
        f"'{FORMULA}",
        SCRIPT,
    }
    for file in [*output_directory.rglob("*.csv"), output_directory / "study.imrmc"]:
        text = file.read_text("utf-8")
        assert not any(c.startswith("=") for row in csv.reader(text.splitlines()) for c in row)
        assert "Zyxwv" not in text and "1.2.77" not in text
    for sheet in openpyxl.load_workbook(output_directory / "rjafroc.xlsx"):
        assert all(cell.data_type != "f" for row in sheet.iter_rows() for cell in row)
    page = (study.directory / "report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page


def test_answers_label_nodules_and_rate_scans(tmp_path, run_cli):
    questions = [
        {"name": "malignancy", "per": "finding", "range": [1, 5]},
        {"name": "worry", "per": "scan", "choices": ["none", "some", "much"], "ordered": True},
    ]
    study = make_study(
        tmp_path,
        1,
        arms=[UNAIDED_ARM],
        readers=list("ABC"),
        questions=questions,
        scan_rating="Worry",
    )
    for reader, answer, diameter in zip("ABC", (1, 4, 5), (7, 8, 12), strict=True):
        review = open_next_case(study, reader)
        review.set_answer(add_reader_finding(review, 1, diameter_mm=diameter), "malignancy", answer)
        review.set_answer(None, "worry", "much")
        review.lock_read()
    (nodule,) = read_labeled_nodules(study.directory, "malignancy")
    assert nodule.label == 4
    assert nodule.center_lps_mm == pytest.approx(NODULE_CENTERS_LPS_MM[1], abs=0.1)

    options = "--layout=csv", "--layout=masks", "--layout=reader-masks", "--masks=STAPLE"
    run_cli(
        "study",
        "export",
        study.directory,
        "--out",
        output_directory := tmp_path / "out",
        *options,
        "--identify",
    )
    assert {row["rating"] for row in read_rows(output_directory / "ratings/readings.csv")} == {"3"}
    (joint,) = read_masks(output_directory / "masks/1.2.770.nii.gz")[0].values()
    own = [
        read_masks(file)[0][1].diameter_mm for file in output_directory.glob("reader-masks/*/*/*")
    ]
    assert joint.diameter_mm == pytest.approx(np.median(own))


def accept_finding(study, reader, *spheres):
    """Each ball is its height above the scan's middle and its diameter, in mm."""
    review = open_next_case(study, reader)
    for z, diameter in spheres:
        outline = make_ellipsoid_mask(
            SCAN_GEOMETRY, SCAN_GEOMETRY.to_lps_mm((10, 20, 24)) + [0, 0, z], diameter
        )
        review.rate(review.add_finding(Finding(0, 0, 0, outline), {}), 4)
    review.lock_read()


def adjudicate(study, case="case-001"):
    return AdjudicationReview(ReferenceStandard.from_study(study), case, study.load_scan(case))


@pytest.mark.parametrize("late", [(0, 18), (-2, 22), (-9, 22)])
def test_late_mark_over_two_adjudications_keeps_nodule_with_its_finder(tmp_path, late):
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM], readers=list("ABC"))
    accept_finding(study, "A", (-6, 5))
    accept_finding(study, "B", (2, 8))
    (adjudication := adjudicate(study)).decide(1, "rejected")
    adjudication.decide(2, "accepted")
    accept_finding(study, "C", late)
    (nodule,) = ReferenceStandard.from_study(study).list_nodules("case-001")
    assert "B" in nodule.voters


@pytest.fixture
def two_of_three(tmp_path):
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM], readers=list("ABC"))
    for reader, positions in zip("ABC", [(1,), (1,), ()], strict=True):
        read_next_case(study, reader, positions)
    return study


def test_adjudicator_correction_without_verdict_is_applied(two_of_three):
    adjudicate(two_of_three).correct(
        1, outline := make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[1], 7)
    )
    (nodule,) = (reference_standard := ReferenceStandard.from_study(two_of_three)).list_nodules(
        "case-001"
    )
    assert nodule.compute_consensus_mask("majority").has_same_voxels(outline)
    assert not is_adjudicated(reference_standard, "case-001")
    assert len(adjudicate(two_of_three).findings) == 1


def test_rejecting_split_part_keeps_nodule(two_of_three):
    adjudication, part = (
        adjudicate(two_of_three),
        make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[1] + [4, 0, 0], 4),
    )
    adjudication.decide(adjudication.split_finding(1, Finding(0, 0, 0, part), {}), "rejected")
    (nodule,) = ReferenceStandard.from_study(two_of_three).list_nodules("case-001")
    assert nodule.voters == {"A", "B"}


def test_marks_on_nodule_split_from_rejected_remainder_are_hits(two_of_three):
    adjudication, part = (
        adjudicate(two_of_three),
        make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[1] + [1, 0, 0], 9),
    )
    adjudication.decide(adjudication.split_finding(1, Finding(0, 0, 0, part), {}), "accepted")
    adjudication.decide(1, "rejected")
    (nodule,) = ReferenceStandard.from_study(two_of_three).list_nodules("case-001")
    assert nodule.voters == {"A", "B"}
    assert nodule.compute_consensus_mask("majority").has_same_voxels(part)


def test_reader_pseudonym_varies_by_case_and_is_stable_on_reopening(tmp_path):
    study = make_study(tmp_path, 6, arms=[UNAIDED_ARM], readers=list("ABC"))
    read_session(study, "A")
    read_session(study, "C", nodule_indices=())

    def get_pseudonyms():
        opinions = (adjudicate(study, case).list_opinions(1) for case in study.cases)
        return [item.reader for both in opinions for item in both if item.mask]

    assert set(first := get_pseudonyms()) == {"Reader 1", "Reader 2"}
    assert get_pseudonyms() == first


def test_vote_without_dropped_reader_warns_until_adjudicated(tmp_path, run_cli):
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM], readers=list("ABC"))
    read_next_case(study, "A", (0, 1))
    read_next_case(study, "B", (0,))
    assert "lacks the votes" in run_cli("study", "analyze", study.directory)[1]
    adjudicate(study).decide(1, "accepted")
    assert "lacks the votes" not in run_cli("study", "analyze", study.directory)[1]


def test_export_masks_names_unsegmented_reference_nodule(tmp_path, run_cli):
    position = ",".join(map(str, NODULE_CENTERS_LPS_MM[1]))
    (tmp_path / "t.csv").write_text(
        f"seriesuid,coordX,coordY,coordZ,diameter_mm\n1.2.770,{position},9"
    )
    study = make_study(tmp_path, 1, arms=[UNAIDED_ARM], truth={"reference": "t.csv"})
    read_next_case(study, "A")
    error = run_cli(
        "study", "export", study.directory, "--out", tmp_path / "out", "--layout=masks"
    )[2]
    for text in (error, (tmp_path / "out/notes.csv").read_text()):
        assert "the masks lack them" in text and "case-001 site 1" in text
