import json
import shutil
from dataclasses import replace
from threading import Event

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from safetensors.torch import save_file
from scipy.special import expit
from scipy.stats import ttest_ind
from torch import nn

from napari_lungai import Cancelled, Progress, Refusal, analyze, load_models, open_scan
from napari_lungai.core.geometry import Geometry
from napari_lungai.core.progress import NO_PROGRESS
from napari_lungai.io.scan_loader import ScanPathsByName
from napari_lungai.io.tables.malignancy_labels import read_malignancy_labels
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.models.benchmark_classifier import FoldClassifier, load_classifier
from napari_lungai.models.networks import backbones
from napari_lungai.stats.bootstrap import draw_bootstrap_weights
from napari_lungai.training.benchmark.cohort import BenchmarkCohort
from napari_lungai.training.benchmark.install import install_classifier
from napari_lungai.training.benchmark.model_config import TrainingConfig, list_benchmark_models
from napari_lungai.training.benchmark.model_store import (
    BenchmarkModelStore,
    adopt_stored_conventions,
)
from napari_lungai.training.benchmark.optimizer import build_optimizer, set_learning_rate
from napari_lungai.training.benchmark.results import compare_3d_with_2d, rank_models
from napari_lungai.training.benchmark.runner import run_benchmark, select_devices
from napari_lungai.training.benchmark.trainer import BenchmarkTrainer

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def labels_path(tmp_path_factory):
    """Write spheres of random size, with the ground-glass ones malignant: the reverse of LIDC."""
    directory = tmp_path_factory.mktemp("scans")
    rng = np.random.default_rng(0)
    radius = np.linalg.norm(np.indices((31,) * 3) - 15, axis=0)
    rows = ["seriesuid,coordX,coordY,coordZ,patient_id,label"]
    for index in range(24):
        sphere = np.where(radius < rng.uniform(3, 5), -350 if index % 2 else 100, -850)
        hu = (sphere + rng.normal(0, 20, sphere.shape)).astype(np.int16)
        write_volume(directory / f"scan{index}.nii", hu, Geometry((31,) * 3, (1.0,) * 3))
        rows.append(f"scan{index},15,15,15,patient{index // 2},{index % 2}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory / "labels.csv"


@pytest.fixture(scope="module")
def prepared_directory(labels_path, tmp_path_factory):
    cohort = BenchmarkCohort(
        tmp_path_factory.mktemp("run"), read_malignancy_labels(labels_path, for_training=True)
    )
    cohort.prepare_patches(ScanPathsByName(labels_path.parent), "cpu", NO_PROGRESS)
    return cohort.directory


@pytest.fixture
def cohort(prepared_directory, tmp_path):
    return BenchmarkCohort.from_directory(shutil.copytree(prepared_directory, tmp_path / "run"))


@pytest.fixture
def tiny_models(monkeypatch):
    """Register a small 2D architecture, and return the baselines followed by its model."""

    def build_network():
        layers = nn.AvgPool2d(14), nn.Conv2d(1, 4, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten()
        return nn.Sequential(*layers)

    monkeypatch.setitem(
        backbones.BACKBONE_SPECS, "tiny", backbones.BackboneSpec("2d", build_network)
    )
    config = TrainingConfig(epochs=2, slices=2, learning_rate=0.05)
    models, _ = list_benchmark_models(["tiny"], [], config)
    return models


def test_benchmark_best_model_is_reported_installed_and_uninstalled(run_cli, labels_path, cohort):
    status, output, _ = run_cli("benchmark", labels_path, "--out", cohort.directory, "--json")
    best, diameter = json.loads(output)["models"]
    assert (status, best["model"], diameter["model"]) == (0, "radiomics", "diameter")
    assert best["auc"] == best["accuracy"] == 1
    assert best["versus_diameter"]["difference"] == pytest.approx(1 - diameter["auc"])
    assert "Not run: resnet18-3d" in (cohort.directory / "report.html").read_text()
    assert len(pd.read_csv(cohort.directory / "predictions.csv")) == 24

    def analyze_scan(index):
        return analyze(open_scan(labels_path.parent / f"scan{index}.nii"), at_lps_mm=(15, 15, 15))

    bundled = analyze_scan(1)
    assert run_cli("install", cohort.directory)[1].startswith("radiomics now gives")
    (solid,) = analyze_scan(0).findings
    (ground_glass,) = analyze_scan(1).findings
    assert solid.suspicion < 0.3 < 0.7 < ground_glass.suspicion_range[0] <= ground_glass.suspicion
    assert ground_glass.ratings == bundled.findings[0].ratings
    assert "classifier" in analyze_scan(1).models
    assert run_cli("install", "--shipped")[0] == 0
    assert analyze_scan(1).findings[0].suspicion == bundled.findings[0].suspicion


def test_prepare_patches_accepts_copied_scans_and_refuses_changed_ones(
    labels_path, cohort, tmp_path
):
    copies = shutil.copytree(labels_path.parent, tmp_path / "copies", copy_function=shutil.copy)
    cohort.prepare_patches(ScanPathsByName(copies), "cpu", NO_PROGRESS)
    shutil.copy(copies / "scan1.nii", copies / "scan0.nii")
    with pytest.raises(Refusal, match=r"scan0\.nii has changed"):
        cohort.prepare_patches(ScanPathsByName(copies), "cpu", NO_PROGRESS)


def test_nested_splits_share_no_patient(cohort):
    for split in cohort.nested_splits:
        parts = [set(cohort.ground_truth.patient_ids[rows]) for rows in vars(split).values()]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 12
    test_rows = np.concatenate([split.test for split in cohort.nested_splits[::3]])
    assert sorted(test_rows) == list(range(24))


def test_fit_split_flipped_test_labels_change_nothing(cohort, tiny_models):
    split = cohort.nested_splits[0]
    flipped = [
        replace(nodule, malignant=nodule.malignant != (row in split.test))
        for row, nodule in enumerate(cohort.nodules)
    ]
    flipped_cohort = BenchmarkCohort(cohort.directory, flipped)
    for model in tiny_models[1:]:
        _, expected = BenchmarkTrainer(model, cohort, CPU, NO_PROGRESS).fit_split(split, 0)
        _, actual = BenchmarkTrainer(model, flipped_cohort, CPU, NO_PROGRESS).fit_split(split, 0)
        assert replace(actual, training_seconds=0) == replace(expected, training_seconds=0)


def test_run_benchmark_cancelled_resumes_and_installs(cohort, tiny_models, run_cli, labels_path):
    cancel = Event()
    store = BenchmarkModelStore(cohort.directory, tiny_models[-1])

    def cancel_after_four_splits(*_):
        if len(store.pending_split_indices) < 6:
            cancel.set()

    progress = Progress(cancel_after_four_splits, cancel)
    with pytest.raises(Cancelled):
        run_benchmark(cohort, {}, tiny_models, "cpu", progress)
    assert store.pending_split_indices == [4, 5, 6, 7, 8]
    retained = (store.directory / "fit-3.json").read_text()
    status, _, error = run_cli(
        "benchmark", labels_path, "--out", cohort.directory, "--model", "tiny"
    )
    assert (status, "another budget" in error) == (2, True)
    run_benchmark(cohort, {}, tiny_models, "cpu")
    assert (store.directory / "fit-3.json").read_text() == retained
    assert len(rank_models(cohort)) == 3

    directory = install_classifier(cohort.directory, "tiny.none", "cpu")
    trainer = BenchmarkTrainer(tiny_models[-1], cohort, CPU, NO_PROGRESS)
    _, result = trainer.fit_split(cohort.final_splits[0], 0)
    expected = result.validation_logits
    nodule = cohort.patches[cohort.final_splits[0].validation[0]]
    logits = load_classifier(directory / "classifier.safetensors", CPU).predict_logits(nodule)
    assert float(logits[0]) == pytest.approx(expected[0], abs=1e-3)
    assert load_models(directory).checksums == load_models().checksums


def test_rank_models_fold_result_with_missing_key_is_refused(cohort):
    models, _ = list_benchmark_models([], [], TrainingConfig())
    run_benchmark(cohort, {}, models, "cpu")
    (cohort.directory / "models/diameter/fit-2.json").write_text('{"test": []}')
    with pytest.raises(Refusal, match=r"fit-2\.json is damaged"):
        rank_models(cohort)


@pytest.mark.large
def test_run_benchmark_two_devices_equal_one(cohort, tmp_path, monkeypatch):
    other = BenchmarkCohort.from_directory(shutil.copytree(cohort.directory, tmp_path / "other"))
    for run, devices in ((cohort, "cpu"), (other, "cpu,cpu")):
        run_benchmark(run, {}, list_benchmark_models([], [], TrainingConfig())[0], devices)
    for serial, parallel in zip(rank_models(cohort), rank_models(other), strict=True):
        assert serial.scores == pytest.approx(parallel.scores, abs=1e-5)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("napari_lungai.models.inference.find_device_fault", lambda _: None)
    assert list(map(str, select_devices("auto"))) == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "alexnet"], "no model 'alexnet'"),
        (["--model", "squeezenet", "--pretraining", "kinetics"], "kinetics=FILE"),
        (["--model", "squeezenet", "--pretraining", "radimagenet"], "NAME=FILE"),
        (["--model", "squeezenet", "--pretraining", "mine=w.safetensors"], "missing: 0.0.weight"),
        (
            ["--model", "squeezenet", "--pretraining", "a:b=w.safetensors"],
            "no checkpoint convention",
        ),
        (["--test-split", "test"], "check --test-split"),
        (["--test-scans", "."], "needs a test cohort"),
        (["--describe", "age"], "age"),
        (["--scans", "."], "24 of the scans cannot be found"),
    ],
)
def test_benchmark_invalid_option_is_refused_before_writing(
    run_cli, labels_path, tmp_path, monkeypatch, options, cause
):
    monkeypatch.chdir(tmp_path)
    save_file({"other": torch.ones(1)}, "w.safetensors")
    status, _, error = run_cli("benchmark", labels_path, "--out", "run", *options)
    assert (status, cause in error) == (2, True)
    assert not (tmp_path / "run").exists()


def test_benchmark_other_nodules_in_existing_run_are_refused(
    run_cli, labels_path, cohort, tmp_path
):
    lines = labels_path.read_text().splitlines()
    for retained, cause in ((lines[:-2], "other nodules"), (lines[:9], "more patients")):
        (tmp_path / "fewer.csv").write_text("\n".join(retained))
        assert cause in run_cli("benchmark", tmp_path / "fewer.csv", "--out", cohort.directory)[2]


def test_benchmark_test_cohort_is_scored_by_installed_model_and_described(
    run_cli, labels_path, cohort, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "napari_lungai.stats.classification.roc.draw_bootstrap_weights",
        lambda count: draw_bootstrap_weights(count, 20),
    )
    for function_name in ("plot_roc_and_calibration", "encode_figure_uri"):
        monkeypatch.setattr(f"napari_lungai.report.benchmark_page.{function_name}", lambda *_: "")
    training = pd.read_csv(labels_path).assign(split="train")
    test = training[:4].assign(split="test", patient_id=list("abcd"), seriesuid=list("abcd"))
    table = pd.concat([training, test], ignore_index=True)
    table["Age"] = 50 + table.index // 2
    table["sex"] = ["F", "f", "M", "m"] * 6 + ["F", "M", "M", ""]
    table.to_csv(tmp_path / "all.csv", index=False)
    for index, name in enumerate("abcd"):
        shutil.copy(labels_path.parent / f"scan{index}.nii", tmp_path / f"{name}.nii")
    command = ["benchmark", tmp_path / "all.csv", "--out", cohort.directory]

    status, _, error = run_cli(*command, "--test", labels_path)
    assert (status, "24 test nodules are of patients in the training" in error) == (2, True)
    run_cli(*command, "--test-split", "test", "--describe", "age", "--describe", "sex")
    results = json.loads(run_cli(*command, "--json")[1])

    assert (results["nodules"], results["test"]["nodules"]) == (24, 4)
    assert results["test"]["models"][0]["auc"] == 1
    age, sex = results["characteristics"][-2:]
    assert (age["unit"], [item["mean"] for item in age["cohorts"]]) == ("patients", [55.5, 62.5])
    assert age["p"] == pytest.approx(ttest_ind(range(50, 62), [62, 62, 63, 63], equal_var=False)[1])
    assert sex["cohorts"][0] == {"counts": {"f": 6, "m": 6}, "missing": 0}
    assert sex["cohorts"][1] == {"counts": {"f": 1, "m": 2}, "missing": 1}
    assert "2 (66.7 %)" in (cohort.directory / "report.html").read_text()
    directory = install_classifier(cohort.directory, "radiomics", "cpu")
    classifier = load_classifier(directory / "classifier.safetensors", CPU)
    logits = [classifier.predict_logits(item).mean() for item in cohort.read_test_cohort().patches]
    predictions = pd.read_csv(cohort.directory / "test/predictions.csv")
    assert list(predictions.radiomics) == pytest.approx(expit(logits), abs=1e-3)


def test_compare_3d_with_2d_uses_means_and_first_ranked_models():
    aucs = {"a": 0.9, "b": 0.7, "c": 0.8, "d": 0.95}
    rows = [
        {"model": name, "kind": kind, "auc": auc, "accuracy": 0.5, "f1": 0.5}
        for (name, auc), kind in zip(aucs.items(), ("3d", "2d", "3d", "2d"), strict=True)
    ]
    bootstrap_aucs = {name: np.full(3, auc) for name, auc in aucs.items()}
    comparison = compare_3d_with_2d(rows, bootstrap_aucs)
    assert comparison["mean_auc"]["difference"] == pytest.approx(0.025)
    assert comparison["best_auc"]["difference"] == pytest.approx(0.2)
    assert compare_3d_with_2d(rows[:1], bootstrap_aucs) is None


def test_fit_split_all_slices_steps_take_one_nodule(cohort, tiny_models, monkeypatch):
    shapes = []
    forward = FoldClassifier.forward

    def record_shape(classifier, inputs):
        shapes.append(tuple(inputs.shape[:2]))
        return forward(classifier, inputs)

    monkeypatch.setattr(FoldClassifier, "forward", record_shape)
    config = TrainingConfig(epochs=1, slices=backbones.ALL_SLICES)
    model = list_benchmark_models(["tiny"], [], config)[0][-1]
    split = cohort.nested_splits[0]
    BenchmarkTrainer(model, cohort, CPU, NO_PROGRESS).fit_split(split, 0)
    expected = [(1, np.ceil(cohort.patches[row].diameter_mm)) for row in split.training]
    assert sorted(shapes) == sorted(expected)


def test_timm_recipe_decays_rates_by_layer_and_epoch():
    config = TrainingConfig(timm_recipe=True)
    assert not config.normalize_for_architecture("densenet121").timm_recipe
    config = config.normalize_for_architecture("vit-l")
    backbone = timm.models.VisionTransformer(32, embed_dim=12, depth=3, num_classes=0)
    optimizer = build_optimizer(FoldClassifier(backbone, nn.Linear(12, 1)), config)
    head_rates = []
    for epoch in (1, 5, 120):
        set_learning_rate(optimizer, config, epoch)
        head_rates.append(optimizer.param_groups[-1]["lr"])
    assert head_rates == pytest.approx([4e-6, 2e-5, 0], abs=1e-7)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(head_rates[-1] * 0.75**3)


def test_adopt_stored_conventions_run_without_convention_resumes_as_plain(tmp_path):
    model = list_benchmark_models(["resnet50-2d"], ["imagenet"], TrainingConfig())[0][-1]
    store = BenchmarkModelStore(tmp_path, model)
    store.create_directory()
    settings = json.loads((store.directory / "settings.json").read_text())
    assert settings.pop("convention") == "imagenet"
    (store.directory / "settings.json").write_text(json.dumps(settings))
    (store.directory / "fit-0.json").touch()
    notes = []
    (adopted,) = adopt_stored_conventions(tmp_path, [model], notes.append)
    BenchmarkModelStore(tmp_path, adopted).check_settings()
    assert (adopted.convention, len(notes)) == ("plain", 1)
