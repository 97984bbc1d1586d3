import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from napari_lungai import Refusal, load_models
from napari_lungai.core.progress import NO_PROGRESS
from napari_lungai.evaluation.segmentation import evaluate_mask_directories
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.models.calibration import CALIBRATED_NETWORKS
from napari_lungai.models.registry import (
    BUNDLED_WEIGHTS_DIRECTORY,
    NETWORK_FACTORIES,
    PREVIOUS_WEIGHTS_DIRECTORY,
    get_bundled_size,
    get_weights_path,
)
from napari_lungai.pipeline.stages.lung_box_detection import find_lung_box
from napari_lungai.training.batch_sizes import CPU_BATCH_SIZES
from napari_lungai.training.data.dataset import DatasetPaths, NoduleDataset
from napari_lungai.training.data.folds import Fold
from napari_lungai.training.detection.loss_selection import build_detection_loss
from napari_lungai.training.losses.yolo_focal import (
    IGNORED_LABEL,
    POSITIVE_LABEL,
    compute_yolo_focal_loss,
)
from napari_lungai.training.recipes import calibration
from napari_lungai.training.recipes.calibration import fit_calibration
from napari_lungai.training.recipes.dispatch import TrainingRecipe, train_network
from napari_lungai.training.recipes.paper_comparison import ARMS_BY_SYSTEM, run_paper_comparison
from napari_lungai.training.trainer import TrainingRun


@pytest.fixture(scope="module")
def dataset_paths(shared_directory, phantom_scan, tmp_path_factory):
    """Write a few real cubes, and the phantom as a whole scan.

    The files of every other patient are absent or damaged, so opening one fails the test.
    """
    directory = tmp_path_factory.mktemp("data")
    real = shared_directory / "data"
    for part in ("nodules/images", "nodules/outlines", "scans"):
        (directory / part).mkdir(parents=True)
    for table in ("patients.csv", "nodules/ratings.csv", "nodules/excluded.csv"):
        shutil.copyfile(real / table, directory / table)
    nodules = pd.read_csv(real / "nodules/nodules.csv").groupby("split").head(8)
    largest_validation = nodules[nodules.split == "val"].nlargest(6, "diameter_mm")
    nodules = nodules.drop(largest_validation.index)
    nodules.to_csv(directory / "nodules/nodules.csv", index=False)
    for name in nodules.seriesuid[nodules.split != "test"]:
        for part in ("images", "outlines"):
            shutil.copy(real / f"nodules/{part}/{name}.nii.gz", directory / "nodules" / part)
    box = phantom_scan.geometry.compute_bounding_box([(-170, -130, -60), (170, 130, 60)], 0)
    for patient in pd.read_csv(real / "patients.csv").groupby("split").head(1).itertuples():
        file = directory / "scans" / f"{patient.scan_uid}.nii"
        if patient.split in ("train", "val"):
            write_volume(file, phantom_scan.hu[box], phantom_scan.geometry.crop_to_box(box))
        else:
            file.write_text("never to be opened")
    marks = directory / "marks.csv"
    marks.write_text("seriesuid,coordX,coordY,coordZ,diameter_mm\n")
    return DatasetPaths(directory, (directory / "scans",), marks, marks)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for constant in (
        "losses.lung_box_detection.BATCH_SIZE",
        "losses.segmentation.BATCH_SIZE",
        "recipes.suspicion.BATCH_SIZE",
        "recipes.suspicion.RADIOMICS_AUGMENTATION_COUNT",
    ):
        monkeypatch.setattr(f"napari_lungai.training.{constant}", 2)
    for name in CPU_BATCH_SIZES:
        monkeypatch.setitem(CPU_BATCH_SIZES, name, 1 if name == "anatomy" else 4)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        pytest.param(name, size, marks=[pytest.mark.large] if size == "paper" else [])
        for name, factories in NETWORK_FACTORIES.items()
        for size in factories
        if size != "volume"
    ],
)
def test_train_network_each_recipe_gives_changed_loadable_weights(
    dataset_paths, tmp_path, name, size
):
    trained = load_file(
        train_network(TrainingRecipe(name, size, step_count=2), dataset_paths, tmp_path)
    )
    stored_size = get_bundled_size(name) if size == "small" else size
    torch.manual_seed(0)
    key, start = next(NETWORK_FACTORIES[name][stored_size]().named_parameters())
    assert all(value.isfinite().all() for value in trained.values())
    assert 0 < (trained[key] - start.half()).abs().max() < 0.1
    assert load_models(tmp_path).checksums[name] != load_models().checksums.get(name)


def test_train_network_fold_writes_weights_into_fold_directory(dataset_paths, tmp_path):
    fold = Fold(tmp_path, 1)
    fold.directory.mkdir()
    fold.held_out_path.write_text(NoduleDataset(dataset_paths, "train").nodules.scan_uid.iloc[-1])
    recipe = TrainingRecipe("candidates", step_count=1, fold_number=1)
    path = train_network(recipe, dataset_paths, tmp_path)
    assert list(tmp_path.rglob("*.safetensors")) == [path]
    assert path == get_weights_path("candidates", fold.directory)


@pytest.mark.large
def test_train_network_lung_boxes_learns_lung_position(dataset_paths, phantom_scan, tmp_path):
    train_network(TrainingRecipe("lung-boxes", step_count=150), dataset_paths, tmp_path)
    lungs = find_lung_box(phantom_scan, load_models(tmp_path).networks["lung-boxes"])
    assert lungs.contains_points([(-90, 0, 0), (90, 30, 0), (0, -125, 0)]).tolist() == [
        True,
        True,
        False,
    ]


def test_paper_comparison_one_step_writes_scorable_masks(dataset_paths, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_lungai.training.recipes.paper_networks.LABELLED_BATCH_SIZE", 1)
    monkeypatch.setattr("napari_lungai.training.recipes.paper_networks.UNLABELLED_BATCH_SIZE", 1)
    data = shutil.copytree(
        dataset_paths.data_directory, tmp_path / "data", ignore=shutil.ignore_patterns("scans")
    )
    nodules = pd.read_csv(data / "nodules/nodules.csv")
    small = nodules[nodules.split == "val"].nsmallest(1, "diameter_mm")
    pd.concat([nodules[nodules.split == "train"], small]).to_csv(data / "nodules/nodules.csv")
    run_paper_comparison(DatasetPaths(data), tmp_path, step_count=1)
    mixtures = json.loads((tmp_path / "mixtures.json").read_text())
    weights = mixtures["ensemble"]["weights"]
    assert (len(weights), sum(weights)) == (4, pytest.approx(1))
    assert mixtures["standard-ensemble"]["weights"] == [0.25] * 4
    directories = [tmp_path / "val" / system for system in ARMS_BY_SYSTEM]
    scores = evaluate_mask_directories(directories, data / "nodules/outlines", reader_bits=True)
    assert [len(overlaps) for overlaps in scores.overlaps_by_system.values()] == [1] * 6


def test_fit_calibration_higher_score_gives_higher_probability_and_lower_rate(
    dataset_paths, tmp_path
):
    shutil.copy(get_weights_path("candidates", BUNDLED_WEIGHTS_DIRECTORY), tmp_path)
    fitted = json.loads(fit_calibration(dataset_paths, tmp_path).read_text())
    assert fitted["log_rate_line"][0] < 0 < fitted["logit_line"][0]
    assert load_models(tmp_path).calibration.logit_line == fitted["logit_line"]


def test_fit_calibration_scores_held_out_scans_with_fold_networks(
    dataset_paths, tmp_path, monkeypatch
):
    fold = Fold(tmp_path, 2)
    fold.directory.mkdir()
    fold.held_out_path.write_text("\n".join(NoduleDataset(dataset_paths, "train").scan_paths))
    for name in CALIBRATED_NETWORKS:
        shutil.copy(get_weights_path(name, BUNDLED_WEIGHTS_DIRECTORY), tmp_path)
        with pytest.raises(Refusal, match=f"lungai train {name} --fold 2"):
            fit_calibration(dataset_paths, tmp_path)
        shutil.copy(get_weights_path(name, BUNDLED_WEIGHTS_DIRECTORY), fold.directory)
    shutil.copy(get_weights_path("candidates", PREVIOUS_WEIGHTS_DIRECTORY), fold.directory)
    final_checksums = load_models(tmp_path).checksums

    def score_candidates(_, models):
        """Give 1 false positive above 0 with the final networks, and 11 with the fold's."""
        count = 1 if models.checksums == final_checksums else 11
        return np.array([3.0, 5.0]), -np.log((np.arange(12) + 0.5) / count)

    monkeypatch.setattr(calibration, "_score_candidates", score_candidates)
    fit_calibration(dataset_paths, tmp_path)
    assert 3 < load_models(tmp_path).calibration.compute_fp_per_scan(np.zeros(1))[0] < 9


@pytest.mark.parametrize("name", ["candidates", "nine-views", "second-opinion"])
def test_detection_loss_bundled_network_beats_its_negation(dataset_paths, tmp_path, name):
    run = TrainingRun(name, tmp_path, 1, 1e-3, torch.device("cpu"))
    compute_loss = build_detection_loss(run, NoduleDataset(dataset_paths, "train"), NO_PROGRESS)
    network = load_models(device="cpu").networks[name]
    signs = torch.tensor([-1] + [1] * 7) if name == "candidates" else -1
    loss = compute_loss(network, np.random.default_rng(0))
    assert loss < compute_loss(lambda x: signs * network(x), np.random.default_rng(0)) / 2


def test_yolo_focal_loss_excluded_mark_has_no_gradient():
    cells = torch.zeros(1, 16, 5, requires_grad=True)
    targets = torch.zeros(1, 4, 4, 5)
    targets[0, 0, 0] = torch.tensor([POSITIVE_LABEL, 0, 0, 6, 6])
    targets[0, 0, 1, 0] = IGNORED_LABEL
    compute_yolo_focal_loss(cells, targets).backward()
    assert cells.grad[0, :3, 0].sign().tolist() == [-1, 0, 1]
