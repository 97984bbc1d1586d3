import json
from dataclasses import replace

import pytest
from openpyxl import load_workbook

from napari_lungai.core.errors import Refusal
from napari_lungai.io.ratings.imrmc import write_imrmc
from napari_lungai.io.ratings.rating_files import (
    assign_reader_as_model,
    read_ratings,
    write_tidy_csv,
)
from napari_lungai.io.ratings.rjafroc import write_rjafroc
from napari_lungai.report.reader_study_page import render_reader_study_page
from napari_lungai.stats.mrmc.analysis import analyze_ratings
from support.simulated_readers import simulate_aided_study

FORMULA = "=1+1"
SCRIPT = "<script>$\\x$</script>"
FROC_STUDY = simulate_aided_study(reader_count=3, case_count=16)
ROC_STUDY = replace(FROC_STUDY, marks=None)
WRITERS = {"a.xlsx": write_rjafroc, "a.imrmc": write_imrmc}
HEADER = "modality,reader,case,truth,rating\n"


def write_study(study, directory, name):
    if name in WRITERS:
        WRITERS[name](directory / name, study)
    else:
        write_tidy_csv(directory, study)
    return directory / name


def compute_results(study, measure):
    result = analyze_ratings(study).results["measures"][measure]
    cells = [cell["value"] for arm in result["readers"] for cell in arm]
    return [*cells, result["random_readers_random_cases"]["p"]]


@pytest.mark.parametrize(
    ("study", "name", "measure"),
    [
        (FROC_STUDY, "marks.csv", "wafroc"),
        (FROC_STUDY, "marks.csv", "seconds"),
        (FROC_STUDY, "a.xlsx", "wafroc"),
        (FROC_STUDY, "a.imrmc", "auc"),
        (
            replace(
                FROC_STUDY,
                readings=[reading._replace(rating=None) for reading in FROC_STUDY.readings],
            ),
            "a.imrmc",
            "auc",
        ),
        (ROC_STUDY, "readings.csv", "auc"),
        (ROC_STUDY, "a.xlsx", "auc"),
        (replace(ROC_STUDY, readings=ROC_STUDY.readings[3:]), "a.imrmc", "auc"),
        (
            replace(FROC_STUDY, readings=FROC_STUDY.readings[:-2], marks=FROC_STUDY.marks[:-20]),
            "marks.csv",
            "wafroc",
        ),
    ],
)
def test_read_ratings_exported_study_gives_same_results(study, name, measure, tmp_path):
    reloaded = read_ratings(write_study(study, tmp_path, name))
    assert compute_results(reloaded, measure) == pytest.approx(compute_results(study, measure))


def test_write_rjafroc_froc_study_has_required_cells(tmp_path):
    workbook = load_workbook(write_study(FROC_STUDY, tmp_path, "a.xlsx"))
    header, first, second, *rest = workbook["TRUTH"].values
    assert header[:6] == ("CaseID", "LesionID", "Weight", "ReaderID", "ModalityID", "Paradigm")
    readers = "1_reader_1,2_reader_2,3_reader_3"
    assert first == (1, 0, 0, readers, "1_unaided,2_aided", "FROC", "scan 1")
    assert second[5] == "FCTRL"
    assert [row[:2] for row in rest] == sorted(row[:2] for row in rest)
    assert next(workbook["FP"].values) == ("ReaderID", "ModalityID", "CaseID", "FP_Rating")
    assert next(workbook["TP"].values)[3:] == ("LesionID", "TP_Rating")


def test_write_rjafroc_missing_reading_is_refused(tmp_path):
    with pytest.raises(Refusal, match="1 of the readings are missing"):
        write_study(replace(FROC_STUDY, readings=FROC_STUDY.readings[1:]), tmp_path, "a.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("study", [FROC_STUDY, ROC_STUDY])
def test_read_ratings_older_workbook_infers_paradigm(study, tmp_path):
    workbook = load_workbook(path := write_study(study, tmp_path, "a.xlsx"))
    workbook["TRUTH"].delete_cols(4, 4)
    workbook["TRUTH"]["H2"] = workbook["TP"]["H500"] = "a remark beside the table"
    workbook["TP"].title = "ll"
    workbook["FP"].title = "NL"
    workbook.save(path)
    assert (read_ratings(path).marks is None) == (study.marks is None)


def test_read_ratings_split_plot_workbook_assigns_cases_to_readers(tmp_path):
    workbook = load_workbook(path := write_study(FROC_STUDY, tmp_path, "a.xlsx"))
    workbook["TRUTH"]["F3"] = "SPLIT-PLOT-C"
    workbook["TRUTH"]["D2"] = "1_reader_1, 2_reader_2"
    for reader, _, case, _ in workbook["FP"].iter_rows():
        if (reader.value, case.value) == ("3_reader_3", 1):
            reader.value = "1_reader_1"
    workbook.save(path)
    assert analyze_ratings(read_ratings(path)).results["cases_read"] == [[16, 16, 15]] * 2


def test_writers_formula_or_script_name_stays_text(tmp_path):
    study = replace(simulate_aided_study(2, 8, arms=(FORMULA, SCRIPT)), notes=[SCRIPT])
    workbook = load_workbook(write_study(study, tmp_path, "a.xlsx"))
    cells = [cell for sheet in workbook for row in sheet for cell in row]
    assert {cell.data_type for cell in cells if FORMULA in str(cell.value)} == {"s"}
    for name in ("a.xlsx", "a.imrmc", "marks.csv"):
        path = write_study(study, tmp_path, name)
        assert set(read_ratings(path).arms) == {FORMULA, SCRIPT}
        if name != "a.xlsx":
            assert path.read_text().count(FORMULA) == path.read_text().count(f"'{FORMULA}") > 0
    page = render_reader_study_page(analyze_ratings(study), title=SCRIPT)
    assert "<script" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize(
    "text",
    [
        "My study\n\nArm;Reader;Scan;Truth;Score\nCT;A;1;normal;1,5\n;;;;\nct;a;2;Diseased;2\n",
        HEADER + "CT,A,1.0,0.0,1.5\nCT,A,2,1.0,2\n",
        "readerID,caseID,modalityID,score\ntruth,1,truth,0\ntruth,2,truth,1\nA,1,CT,1.5\nA,2,CT,2\n",
        "Title;;;\nbegin data:;;;\n-1;1;0;0\n-1;2;0;1\nA;1;CT;1,5\nA;2;CT;2\n",
    ],
)
def test_read_ratings_format_variants_give_same_rows(text, tmp_path):
    (path := tmp_path / "ratings.csv").write_text(text)
    study = read_ratings(path)
    assert [row[:4] for row in study.readings] == [("CT", "A", "1", 1.5), ("CT", "A", "2", 2)]
    assert [lesion.case for lesion in study.lesions] == ["2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1,1,1,0,1\n1,1,1,0,2\n", "line 3: reader 1 has rated case 1 in arm 1 before"),
        (HEADER + "1,1,1,0,1\n1,2,1,1,2\n", "line 3: case 1 is both normal and diseased"),
        (HEADER + "1,1,1,2,1\n", "line 2: truth is '2'"),
        (HEADER + "1,1,1,0,high\n", "line 2: rating is 'high'"),
        (HEADER, "No reading is finished"),
        ("modality,reader,case,rating\n1,1,1,1\n", "no column truth"),
        ("modality,reader,case,lesion,rating\n1,1,1,0,1\n", "--truth"),
        (HEADER + "".join(f"{n},1,1,0,1\n" for n in range(21)), "past the limit"),
        ("NR:2\nBEGIN DATA:\n-1,1,truth,0\nA,1,CT,1\n", "announces 2 readers and holds 1"),
        ("BEGIN DATA:\n-1,1,truth,0\nA,2,CT,1\n", "line 3: case 2 has no truth"),
        ("BEGIN DATA:\n-1,1,truth,0\nA,1\n", "line 3: this is not reader,case"),
    ],
)
def test_evaluate_readers_invalid_table_reports_cause(run_cli, text, message, tmp_path):
    (path := tmp_path / "ratings.csv").write_text(text)
    status, output, error = run_cli("evaluate", "readers", path)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("1,1,0.5\n1,2,0.4\n", "case 1 has wrong weights"),
        ("1,1,1\n1,0,0\n", "both normal and diseased"),
        ("1,1,0\n1,1,0\n", "lesion 1 is repeated"),
        ("1,2,1\n", "no lesion 1 in case 1"),
    ],
)
def test_read_ratings_inconsistent_truth_is_refused(truth, message, tmp_path):
    (tmp_path / "marks.csv").write_text("modality,reader,case,lesion,rating\n1,1,1,1,5\n")
    (tmp_path / "truth.csv").write_text("case,lesion,weight\n" + truth)
    with pytest.raises(Refusal, match=message):
        read_ratings(tmp_path / "marks.csv")


def test_evaluate_readers_unread_case_is_reported_as_missing(run_cli, tmp_path):
    readings = [row for row in ROC_STUDY.readings if row.case != "scan 1"]
    path = write_study(replace(ROC_STUDY, readings=readings), tmp_path, "readings.csv")
    status, output, error = run_cli("evaluate", "readers", path, "--json")
    assert (status, json.loads(output)["complete"]) == (0, False)
    assert "6 of 96 readings missing" in error


@pytest.mark.parametrize(("study", "measure"), [(FROC_STUDY, "wafroc"), (ROC_STUDY, "auc")])
def test_assign_reader_as_model_single_arm_keeps_figure_of_merit(study, measure):
    with pytest.raises(Refusal, match="differs between the arms"):
        assign_reader_as_model(study, "reader 3")
    expected_fom = analyze_ratings(study).results["fom"][0][2]
    aided_model_key = ("aided", "reader 3")
    study = replace(
        study,
        readings=[row for row in study.readings if row[:2] != aided_model_key],
        marks=study.marks and [mark for mark in study.marks if mark[:2] != aided_model_key],
    )
    result = analyze_ratings(assign_reader_as_model(study, "Reader 3")).results
    assert (result["readers"], result["complete"]) == (["reader 1", "reader 2"], True)
    assert result["measures"][measure]["model"]["value"] == pytest.approx(expected_fom)


def test_evaluate_readers_writes_report_and_refuses_existing_export(run_cli, tmp_path):
    marks = write_study(FROC_STUDY, tmp_path, "marks.csv")
    page = tmp_path / "out/report.html"
    command = "evaluate", "readers", marks, "--report", page, "--export", tmp_path / "a.xlsx"
    status, output, _ = run_cli(*command)
    line = next(line for line in output.splitlines() if "cases random" in line)
    assert status == 0
    assert line.split(": ")[1] in page.read_text("utf-8")
    assert page.read_text("utf-8").count('src="data:') == 2
    assert "a.xlsx exists" in run_cli(*command)[2]


def test_read_ratings_id_without_leading_zeros_is_same_case(tmp_path):
    rows = "m,A,001,0,1\nm,A,010,1,4\nm,B,1,0,2\nm,B,10,1,5\n"
    (tmp_path / "ratings.csv").write_text("modality,reader,case,truth,rating\n" + rows)
    assert list(read_ratings(tmp_path / "ratings.csv").cases) == ["001", "010"]
