"""Every `lungai` line of the manual, read from its page and run on made-up files.

A test takes all of one page's lines, in order, so a new example fails until it has a step here.
"""

import json
import re
import shutil
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydicom
import pytest
from distributed import LocalCluster
from pypdf import PdfReader

from napari_lungai import Geometry, Review, Scan, load_models, open_scan
from napari_lungai.core.digest import compute_file_sha256
from napari_lungai.io.sample_data import SAMPLES
from napari_lungai.io.volumes.volume_files import read_volume
from napari_lungai.models.registry import (
    BUNDLED_WEIGHTS_DIRECTORY,
    get_weights_path,
)
from napari_lungai.pipeline.batch.runner import expand_scan_paths
from napari_lungai.training.benchmark.runner import run_benchmark
from napari_lungai.viewer.demo.store import get_demo_store
from support.dicom_factory import write_dicom_study, write_series
from support.manual.inputs import (
    CUBE_CENTER_LPS_MM,
    NODULE_CENTER_LPS_MM,
    NODULE_DIAMETER_MM,
    POSITION_COLUMNS,
    create_completed_study,
    make_ball_mask,
    make_lung_crop,
    make_nodule_cube,
    save_scan,
    save_table,
    save_volume,
    write_training_dataset,
)
from support.manual.pages import (
    PAGE_PATHS,
    ManualPage,
    extract_examples,
    read_page,
)
from support.orthanc_server import PASSWORD, USER, run_orthanc, upload_instances
from support.study_factory import open_next_case
from support.synthetic_data import make_analysis, make_noise_scan

FOLLOWED = []
MARKS, NODULES = (*POSITION_COLUMNS, "probability"), (*POSITION_COLUMNS, "diameter_mm")
ONE_STEP = ("--steps", "1")


def follows(name):
    """Give a test its page, and fail it if any of that page's examples was not run."""
    FOLLOWED.append(name)

    def decorate(test):
        @pytest.mark.parametrize("page", [name], indirect=True)
        @wraps(test)
        def to_the_end(page, **fixtures):
            test(page, **fixtures)
            assert page.remaining_examples == [], (
                f"Give these examples of {name} a step in this test."
            )

        return to_the_end

    return decorate


@pytest.fixture
def page(request, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ManualPage(request.param, run_cli)


@pytest.fixture
def opened(monkeypatch):
    """Record the arguments of each window. The windows have their own tests."""
    windows = []

    def launch(scan, preparation=None, **options):
        windows.append(SimpleNamespace(scan=scan, analysis_service=preparation, **options))

    monkeypatch.setattr("napari_lungai.cli.view.import_viewer_launcher", lambda: launch)
    return windows


@pytest.fixture
def small_batches(monkeypatch):
    for constant in (
        "recipes.paper_networks.LABELLED_BATCH_SIZE",
        "recipes.paper_networks.UNLABELLED_BATCH_SIZE",
        "recipes.suspicion.BATCH_SIZE",
        "recipes.suspicion.RADIOMICS_AUGMENTATION_COUNT",
    ):
        monkeypatch.setattr(f"napari_lungai.training.{constant}", 3)


def result(folder):
    return json.loads(Path(folder, "findings.json").read_text("utf-8"))


def has_the_nodule(folder):
    return result(folder)["findings"][0]["center_lps_mm"] == pytest.approx(
        NODULE_CENTER_LPS_MM, abs=1
    )


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def is_png(file):
    return Path(file).read_bytes().startswith(b"\x89PNG")


def accept_the_first(window, name):
    review = Review(open_scan(window.worklist_directory / name))
    review.add_analysis(window.analysis_service.load_or_analyze_scan(review.scan))
    review.decide(1, "accepted")
    review.sign()
    return review


def test_every_page_with_an_example_has_a_test():
    assert sorted(FOLLOWED) == sorted(
        name for name in PAGE_PATHS if extract_examples(read_page(name))
    )


@follows("README.md")
def test_a_new_user_opens_and_analyses_a_scan(page, phantom_scan, opened):
    scan = make_lung_crop(phantom_scan)
    write_series(Path("path/to/ct"), scan.hu, scan.geometry)
    save_scan("path/to/scans/a.nii", scan)
    page.run_example("view")
    assert opened.pop().scan.fingerprint == scan.fingerprint
    page.run_example("worklist")
    assert names_in(opened.pop().worklist_directory) == {"a.nii"}
    page.run_example("analyze")
    assert has_the_nodule("results/1.2.3")


@follows("docs/tutorials/demo.md")
def test_the_demo_is_prepared_and_then_opens_the_real_scan(page, fake_s3_server, monkeypatch):
    scans = []
    monkeypatch.setattr("napari_lungai.io.sample_data.SAMPLES", SAMPLES[:1])
    monkeypatch.setattr("napari_lungai.viewer.demo.launch.launch_demo", scans.append)
    Review(make_noise_scan(), get_demo_store()).describe_patient(age=60)
    page.run_example("demo")
    assert not scans
    page.run_example("demo")
    assert "LIDC-IDRI-0003" in scans[0].name
    assert not get_demo_store().path.exists()
    assert f"({sum(sample.size_mb for sample in SAMPLES)} MB)" in page.text


@follows("docs/tutorials/radiologist.md")
def test_a_radiologist_reads_and_reports(page, phantom_scan, opened):
    save_scan("morning/first.nii.gz", make_lung_crop(phantom_scan))
    page.run_example("worklist")
    accept_the_first(opened.pop(), "first.nii.gz")
    page.run_example("report")
    report = PdfReader("first.pdf").pages[0].extract_text()
    assert ("Lung-RADS" in report, "right" in report, "DRAFT" in report) == (True, True, False)


@follows("docs/tutorials/annotator.md")
def test_an_annotator_analyses_and_takes_the_masks_out(page, phantom_scan, opened):
    for number, name in enumerate(("first", "second")):
        save_scan(f"morning/{name}.nii.gz", make_lung_crop(phantom_scan, number))
    page.run_example("analyze")
    assert has_the_nodule("morning/results/first") and has_the_nodule("morning/results/second")
    page.run_example("worklist")
    assert [path.name for path in expand_scan_paths([opened[0].worklist_directory])] == [
        "first.nii.gz",
        "second.nii.gz",
    ]
    accept_the_first(opened.pop(), "first.nii.gz")
    page.run_example("export")
    exported, analysed = (
        read_volume(Path(folder, "first/masks.nii.gz"))[0]
        for folder in ("masks", "morning/results")
    )
    assert exported.any() and (exported == (analysed == 1)).all()


@follows("docs/scans.md")
def test_one_of_several_series_is_chosen(page, opened):
    write_dicom_study(Path("disc"))
    listed = page.run_example("info").splitlines()
    assert [line[:2] for line in listed] == ["#1", "#2", "#3", "#4"]
    assert "P1" not in "".join(listed)
    uid = re.search(r"seriesuid +(\S+)", page.run_example("info"))[1]
    description = pydicom.dcmread(next(Path("disc").glob(f"5{uid[-1]}-*"))).SeriesDescription
    assert description in listed[1]
    page.run_example("view")
    assert opened.pop().scan.name == uid


@follows("docs/lobes.md")
def test_lobes_page_example_prints_table_and_writes_files(page, phantom_scan):
    save_scan("chest.nii.gz", phantom_scan)
    assert re.search(r"Right middle lobe +\d+ ml +0\.0 %", page.run_example("lobes"))
    file_names = {path.name for path in Path("lobes/chest").iterdir()}
    assert file_names == {"lobes.nii.gz", "lungs.nii.gz", "lobes.csv"}


@follows("docs/exchange.md")
def test_exchange_page_exports_the_listed_files(page, phantom_scan, run_cli):
    scan = make_lung_crop(phantom_scan)
    write_series(Path("ct"), scan.hu, scan.geometry)
    review = Review(open_scan(Path("ct")))
    review.add_analysis(make_analysis(review.scan, [NODULE_CENTER_LPS_MM]))
    review.overrule(1, type="part_solid")
    review.decide(1, "accepted")
    page.run_example("export")
    listed = set(re.findall(r"^\| `\w+` \| `([\w.-]+)` \|", page.text, re.M))
    assert names_in("exported/1.2.3") == listed | {"export.json"}
    shutil.rmtree("exported")
    page.run_example("export")
    assert names_in("exported/1.2.3") == {"seg.dcm", "sr.dcm", "export.json"}
    run_cli("analyze", "ct", "--out", "results")
    page.run_example("export")
    assert set(pd.read_csv("unread/1.2.3/findings.csv").verdict) == {"undecided"}


@follows("docs/pacs.md")
def test_pacs_page_examples_retrieve_scans_and_store_results(page, run_cli, tmp_path, monkeypatch):
    scan = make_noise_scan()
    paths = write_series(Path("ct"), scan.hu, StudyDate="20250301", PatientID="12345")
    prior_tags = {"StudyDate": "20230301", "PatientID": "12345"}
    paths += write_series(
        Path("old"), scan.hu[:3], series_uid="1.2.4", study_uid="1.8", **prior_tags
    )
    review = Review(open_scan(Path("ct")))
    review.add_analysis(make_analysis(review.scan))
    run_cli("export", "ct", "--out", "exported", "--format", "seg", "--format", "sr")
    with run_orthanc(tmp_path) as url:
        upload_instances(url, paths)
        for name, value in {"URL": url, "USER": USER, "PASSWORD": PASSWORD}.items():
            monkeypatch.setenv(f"LUNGAI_PACS_{name}", value)
        page.run_example("pacs echo")
        _, study_row = page.run_example("pacs search").splitlines()
        page.replace_placeholder("STUDY_UID", study_row.split()[0])
        assert page.run_example("pacs retrieve").split() == ["scans/1.9", "scans/1.8"]
        assert open_scan(Path("scans/1.9")).fingerprint == scan.fingerprint
        page.run_example("pacs send")
        stored = json.loads(run_cli("pacs", "search", "--study", "1.9", "--json")[1])
    assert sorted(series["modality"] for series in stored) == ["CT", "SEG", "SR"]
    assert page.parse_example("pacs retrieve")["move_port"] == 11113
    assert len(page.parse_example("serve")["allowed_ae_titles"]) == 2
    Path("inbox").mkdir()
    page.parse_example("worklist")


@follows("docs/cohorts.md")
def test_a_cohort_is_analysed_here_and_by_workers(page, phantom_scan, monkeypatch):
    """The workers are threads, since each process would load the networks anew."""

    def threads(n_workers, **_):
        local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        started.append(n_workers)
        return LocalCluster(n_workers=n_workers, threads_per_worker=1, processes=False, **local)

    started = []
    monkeypatch.setattr("napari_lungai.pipeline.batch.cluster.LocalCluster", threads)
    save_scan("cohort/a.nii", make_lung_crop(phantom_scan))
    page.run_example("analyze")
    assert has_the_nodule("results/a")
    save_scan("cohort/b.nii", make_lung_crop(phantom_scan, 1))
    assert "a.nii: already done" in page.run_example("analyze")
    assert has_the_nodule("results/b") and started == [4]
    save_scan("cohort/c.nii", make_lung_crop(phantom_scan, 2))
    with threads(1) as cluster:
        Path("scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
        page.run_example("analyze")
    assert has_the_nodule("results/c")
    assert set(pd.read_csv("results/marks.csv").seriesuid) == set("abc")
    assert page.parse_example("analyze")["scheduler"] == "$file"  # needs SLURM


@follows("docs/study-tutorial.md")
def test_two_readers_take_a_study_from_protocol_to_export(page, monkeypatch):
    """Both mark nothing unaided, and keep the model's first finding. The scans are coarse noise."""

    def generate_chest(name, nodules, anatomy_seed):
        geometry = Geometry((70, 52, 50), (3, 3, 3), (-103, -76, -73))
        hu = np.random.default_rng(anatomy_seed).integers(-1000, 100, geometry.shape_zyx)
        scan = Scan.from_voxels(name, hu, geometry)
        centers_lps_mm[scan.fingerprint] = [nodule.center_lps_mm for nodule in nodules]
        return scan

    def read(sitting):
        while sitting.study.get_pending_session(sitting.reader).tasks:
            review = open_next_case(sitting.study, sitting.reader)
            for label in (finding.label for finding in review.findings):
                review.decide(label, "accepted" if label == 1 else "rejected")
                review.rate(label, 5)
                review.set_answer(label, "type", "solid")
            review.lock_read()

    centers_lps_mm = {}
    monkeypatch.setattr("napari_lungai.cli.study.import_viewer_launcher", lambda: None)
    monkeypatch.setattr("napari_lungai.viewer.reader_study.launch.launch_reading", read)
    monkeypatch.setattr(
        "napari_lungai.reader_study.setup.example_study.generate_chest", generate_chest
    )
    monkeypatch.setattr(
        "napari_lungai.pipeline.analysis_service.AnalysisService.load_or_analyze_scan",
        lambda _, scan, progress: make_analysis(scan, centers_lps_mm[scan.fingerprint]),
    )
    page.run_example("study example")
    page.run_example("study init")
    page.run_example("study read")
    for session in (1, 2):
        assert f"B, session {session}, 3 cases" in page.run_example("study pack")
        page.run_example("study read")
        assert "3 readings taken in" in page.run_example("study merge")
    assert page.run_example("study status").count("3 of 3") == 4
    assert "wAFROC1" in page.run_example("study analyze")
    assert "Example study" in Path("study/report.html").read_text("utf-8")
    page.run_example("study export")
    marks = pd.read_csv(next(Path("exported").rglob("findings.csv")))
    kept = marks[marks.verdict == "accepted"]
    assert (sorted(kept.reader), set(kept.arm)) == (list("AAABBB"), {"aided"})


@follows("docs/studies.md")
def test_the_networks_are_tuned_on_a_study(page, phantom_scan, small_batches):
    for number in range(5):  # so that two are held out
        save_scan(f"ct/{number}.nii", make_lung_crop(phantom_scan, number))
    create_completed_study("STUDY", "ct", NODULE_CENTER_LPS_MM)
    assert "gives 5 nodules" in page.run_example("train nine-views", *ONE_STEP)
    page.run_example("train calibration")
    tuned, shipped = load_models(Path("tuned")), load_models()
    assert {
        name for name, value in tuned.checksums.items() if value != shipped.checksums[name]
    } == {"nine-views"}
    assert tuned.calibration not in (None, shipped.calibration)


@follows("docs/training.md")
def test_every_network_is_trained_and_used(page, phantom_scan, small_batches):
    write_training_dataset("DATA", ["train"] * 3 + ["val"] * 2)
    for number in (0, 3):
        save_scan(f"SCANS/scan{number}.nii", make_lung_crop(phantom_scan, number))
    save_table(
        "annotations.csv",
        NODULES,
        [(f"scan{n}", *NODULE_CENTER_LPS_MM, NODULE_DIAMETER_MM) for n in (0, 3)],
    )
    save_table("annotations_excluded.csv", NODULES, [])
    mine = Path("runs/mine")
    for network in load_models().networks:
        page.run_example(f"train {network}", *ONE_STEP)
        assert compute_file_sha256(get_weights_path(network, mine)) != compute_file_sha256(
            get_weights_path(network, BUNDLED_WEIGHTS_DIRECTORY)
        )
        assert is_png(next(mine.glob(f"{network}*.curves.png")))
        # After one step, a detector finds no false positives for the next networks to learn from.
        get_weights_path("candidates", mine).unlink(missing_ok=True)
    page.run_example("train calibration")
    assert load_models(mine).calibration not in (None, load_models().calibration)

    mine = Path("runs/tuned")
    for number in range(3):
        save_volume(f"scans/case{number}.nii", make_nodule_cube(6 + number))
        save_volume(f"masks/case{number}.nii", make_ball_mask(6 + number))
    verdict = page.run_example("train segmentation", *ONE_STEP)
    assert (mine / "segmentation.verdict.txt").read_text() in verdict
    page.replace_placeholder("SCAN", "SCANS/scan0.nii")
    page.run_example("analyze")
    assert has_the_nodule("results/scan0")
    used = result("results/scan0")["models"]["segmentation"]
    assert used == compute_file_sha256(get_weights_path("segmentation", mine))


@follows("docs/outlines.md")
def test_outlines_page_masks_are_scored(page, monkeypatch):
    monkeypatch.setattr("napari_lungai.stats.clustered.PERMUTATION_COUNT", 1000)
    for name, diameter_mm in (("a", 5), ("b", 12)):
        for folder, error_mm in (("truth", 0), ("masks", 0), ("rival", 2)):
            save_volume(f"{folder}/{name}.nii", make_ball_mask(diameter_mm + error_mm))
    save_table("nodules.csv", ("seriesuid", "type"), [("a", "solid"), ("b", "ground-glass")])
    assert "masks less rival, type ground-glass" in page.run_example("evaluate segmentation")
    dice = pd.read_csv("each-nodule.csv").groupby("masks").dice
    assert dice.min()["masks"] == 1 > dice.max()["rival"]
    assert is_png("bland-altman.png")


@follows("docs/small-nodules.md")
def test_small_nodules_page_systems_are_trained_and_compared(page, small_batches, monkeypatch):
    monkeypatch.setattr("napari_lungai.stats.clustered.PERMUTATION_COUNT", 1000)
    write_training_dataset("DATA", ["train", "train", "val", "train", "test", "train", "train"])
    page.run_example("train paper-comparison", *ONE_STEP)
    page.replace_placeholder("DATA", Path("DATA").absolute())
    page.change_directory(monkeypatch)
    printed = page.run_example("evaluate segmentation")
    for rival in names_in(".") - {"ensemble"}:
        assert f"ensemble less {rival}, 3 to under 6 mm" in printed


@follows("docs/benchmark.md")
def test_benchmark_page_classifiers_are_compared_and_installed(page, isolated_home, monkeypatch):
    """Only the baselines are fitted: the networks take hours, and their weights a download."""

    def run_baselines(cohort, scan_paths, models, *arguments):
        model_names.append({model.name for model in models})
        baselines = [model for model in models if model.kind == "baseline"]
        run_benchmark(cohort, scan_paths, baselines, *arguments)

    model_names = []
    monkeypatch.setattr("napari_lungai.training.benchmark.runner.run_benchmark", run_baselines)
    write_training_dataset("DATA", ["train"] * 12)
    shutil.copy("DATA/nodules/nodules.csv", "labels.csv")
    shutil.copytree("DATA/nodules/images", "SCANS")
    create_completed_study("STUDY", "SCANS", CUBE_CENTER_LPS_MM)
    for _ in ("labels", "study"):
        assert page.run_example("benchmark").startswith("12 nodules of 12 patients, 6 malignant")
    assert {"resnet18-3d.imagenet", "squeezenet.none", "resnet50-2d.none"} <= model_names[0]
    assert "volo-d4.imagenet.frozen" in model_names[1]
    files = {"report.html", "results.json", "predictions.csv", "cohort.json", "nodules", "models"}
    assert names_in("runs/mine") == names_in("runs/study") == files
    assert "now gives the suspicion" in page.run_example("install")
    assert "classifier" in load_models().checksums

    write_training_dataset("SPLIT_DATA", ["train"] * 12 + ["val"] * 2)
    page.replace_placeholder("DATA", "SPLIT_DATA")
    assert "Test cohort: 2 nodules of 2 patients" in page.run_example("benchmark")
    assert model_names[2] == {"diameter", "radiomics", "resnet50-2d.imagenet.frozen"}


@follows("docs/malignancy.md")
def test_the_suspicion_in_a_folder_of_results_is_measured(page, run_cli):
    write_training_dataset("DATA", ["train"] * 4)
    shutil.copy("DATA/nodules/nodules.csv", "labels.csv")
    run_cli(
        "analyze", "DATA/nodules/images", "--lung-crop", "--at", "labels.csv", "--out", "results"
    )
    printed = page.run_example("evaluate malignancy")
    assert printed.startswith("All: 4 nodules, 2 malignant")
    assert re.search(r"AUC of diameter +1\.000", printed) and is_png("roc.png")


@follows("docs/evaluation.md")
def test_a_system_and_readers_are_evaluated(page):
    """Of two nodules the system finds one, and its rival none. Reader c misses the small one."""
    large, small, vessel = ("a", 0, 0, 0), ("b", 0, 0, 0), ("a", 15, 15, 15)
    save_table("scans.csv", ["seriesuid"], ["a", "b"])
    save_table("nodules.csv", NODULES, [(*large, 12), (*small, 5)])
    save_table("other.csv", NODULES, [(*vessel, -1)])
    save_table("marks.csv", MARKS, [(*large, 0.8), (*vessel, 0.9)])
    save_table("rival.csv", MARKS, [("b", 15, 15, 15, 0.9)])
    for name, diameter_mm in (("a", 12), ("b", 5)):
        save_volume(f"scans/{name}.nii", make_nodule_cube(diameter_mm))
    printed = page.run_example("evaluate detection")
    all_, under_6_mm, over_10_mm, rival = map(float, re.findall(r"CPM  (\S+)", printed))
    assert (all_, under_6_mm, over_10_mm, rival) == (0.5, 0, 1, 0)
    assert printed.startswith("Listed scans with no mark")
    assert Path("errors.html").read_text("utf-8").count("data:image/png") == 1
    assert is_png("froc.png")
    page.run_example("evaluate detection")
    assert list(pd.read_csv("sample.csv").error) == ["false negative", "false positive"]
    assert Path("sample.html").read_text("utf-8").count("No. 1: ") == 4  # label and caption
    assert "False negatives by category" in page.run_example("evaluate detection")

    seen = [(*large, 12, reader) for reader in "abc"] + [(*small, 5, reader) for reader in "ab"]
    save_table("readers.csv", (*NODULES, "reader"), seen)
    page.run_example("evaluate consensus")
    assert list(pd.read_csv("truth/reference.csv").seriesuid) == ["a"]
    assert list(pd.read_csv("truth/excluded.csv").seriesuid) == ["b"]
    printed = page.run_example("evaluate panel")
    assert re.findall(r"sensitivity (\S+)", printed) == ["1.000", "1.000", "0.500"]
    assert re.findall(r"the system  (\S+)", printed) == ["1.000", "1.000", "0.500"]
    save_table("cancers.csv", NODULES, [(*large, 12)])
    printed = page.run_example("evaluate panel")
    assert re.findall(r"Class: (.*)", printed) == ["cancer", "actionable benign"]
    assert is_png("readers.png")


@follows("docs/reader-statistics.md")
def test_ratings_are_analysed_and_converted(page, run_cli):
    """Cases 4 to 7 are diseased. Unaided, reader A misses one of them and B two."""
    missed = {("unaided", "A"): 1, ("unaided", "B"): 2, ("aided", "A"): 0, ("aided", "B"): 0}
    missed |= {("unaided", "CAD"): 3, ("aided", "CAD"): 3}
    found = [(*who, case) for who, count in missed.items() for case in range(4 + count, 8)]
    ratings = [
        (*who, case, int(case >= 4), int((*who, case) in found))
        for who in missed
        for case in range(8)
    ]
    columns = ("modality", "reader", "case", "truth", "rating")
    save_table("with-cad.csv", columns, ratings)
    save_table("ratings.csv", columns, [row for row in ratings if "CAD" not in row])
    assert "aided minus unaided: 0.188" in page.run_example("evaluate readers")
    assert "image/svg+xml" in Path("report.html").read_text("utf-8")

    marks = [(*row, 1, 5) for row in found if "CAD" not in row]
    save_table("marks.csv", ("modality", "reader", "case", "lesion", "rating"), marks)
    save_table("truth.csv", ("case", "lesion"), [(case, int(case >= 4)) for case in range(8)])
    figures = json.loads(page.run_example("evaluate readers"))
    assert figures["fom"] == [[7 / 8, 6 / 8], [1, 1]]
    fields = page.text.partition("## JSON")[2]
    assert set(figures) == set(
        re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", fields, re.M)))
    )

    run_cli("evaluate", "readers", "with-cad.csv", "--export", "study.xlsx")
    printed = page.run_example("evaluate readers")
    assert "the model alone: 0.625" in printed
    assert run_cli("evaluate", "readers", "study.imrmc", "--model", "CAD")[1] == printed


@follows("docs/screening.md")
def test_a_planted_disparity_is_found_and_remedied(page):
    assert "50,000" in page.run_example("synthetic-cohort")
    page.run_example("eligibility")
    cohort, eligible = pd.read_csv("cohort.csv"), pd.read_csv("eligible.csv")
    assert eligible[cohort.columns].equals(cohort)
    assert (eligible.acs_2023 >= eligible.uspstf_2021).all()
    assert eligible.uspstf_smoke_duration.sum() > 1.5 * eligible.uspstf_2021.sum()
    page.run_example("audit")
    assert names_in("audit") == set(re.findall(r"^\| `(\w+\.(?:csv|html))` \|", page.text, re.M))
    gaps, remedies = (
        pd.read_csv(f"audit/{name}.csv").query("by == 'race' and group == 'black'")
        for name in ("gaps", "remedies")
    )
    highest = gaps.set_index("strategy").sensitivity_gap_high
    assert highest.uspstf_2021 < 0 < highest.uspstf_smoke_duration
    remedy = remedies.query("strategy == 'uspstf_2021' and remedy == 'group_specific'").iloc[0]
    figures = remedy[["sensitivity_gap_before", "sensitivity_gap_after", "specificity_change"]]
    claim = "from {:.0f} to {:.0f} percentage points, and costs them {:.0f} points"
    assert claim.format(*-100 * figures) in page.text
    html = Path("audit/audit.html").read_text("utf-8")
    assert "This cohort is synthetic" in html and "too small to judge" in html
    assert html.count("<img") == html.count('src="data:') == 6
    assert remedy.synthetic == 1

    page.parse_example("eligibility DEMO_J.XPT")  # tests/cli/test_survey_eligibility.py runs it
    columns = ("id", "age", "smoking", "cigarettes_per_day", "years_smoked", "years_followed")
    save_table("enrolled.csv", columns, [(1, 45, "current", 20, 18, 10)])
    save_table("surveys.csv", ("id", "age", "smoking"), [(1, 51, "former")])
    page.run_example("eligibility")
    updated = pd.read_csv("updated.csv").iloc[0]
    assert (updated.updated_pack_years, updated.uspstf_2021) == (21, 1)
