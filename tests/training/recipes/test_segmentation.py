import shutil
from dataclasses import replace
from threading import Event

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.ndimage import gaussian_filter

from napari_lungai import Cancelled, Geometry, Progress, Refusal, load_models
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.models.inputs.patch_spec import PatchSpec
from napari_lungai.stats.clustered import BootstrapEstimate
from napari_lungai.training.data.click_simulation import simulate_corrective_clicks
from napari_lungai.training.data.segmentation_sources import ImageMaskPaths, load_directory_examples
from napari_lungai.training.recipes.paper_comparison import WeightedEnsemble
from napari_lungai.training.recipes.segmentation import train_segmentation
from napari_lungai.training.recipes.segmentation_validation import DiceComparison
from support.synthetic_data import make_ellipsoid_mask, write_dicom_slices

GRID = Geometry((44, 44, 24), (0.8, 0.8, 1.5), (-17.0, -17.0, -17.0))


def make_sphere_voxels(diameter_mm):
    mask = make_ellipsoid_mask(GRID, (0, 0, 0), diameter_mm)
    voxels = np.zeros(GRID.shape_zyx, np.uint8)
    voxels[mask.get_box_in_grid(GRID)] = mask.voxels
    return voxels


def make_lung_crop(diameter_mm):
    noise = np.random.default_rng(0).normal(0, 20, GRID.shape_zyx)
    return (gaussian_filter(make_sphere_voxels(diameter_mm) * 900.0, 0.6) - 860 + noise).astype(
        np.int16
    )


@pytest.fixture
def paths(tmp_path):
    """Write two images for each of three patients, and a mask for the first image of each."""
    for subdirectory in ("images", "masks"):
        (tmp_path / subdirectory).mkdir()
    for patient in (1, 2, 3):
        for name in (f"case{patient}_a", f"Case{patient}_b"):
            write_volume(tmp_path / f"images/{name}.nii.gz", make_lung_crop(6), GRID)
        write_volume(tmp_path / f"masks/case{patient}_a.nrrd", make_sphere_voxels(6), GRID)
    return ImageMaskPaths(tmp_path / "images", tmp_path / "masks")


def get_patient_ids(examples):
    return {example.patient_id for example in examples}


def test_load_directory_examples_validation_patient_is_not_in_training(paths):
    for name in ("first visit", "second visit"):
        write_dicom_slices(paths.image_directory / name, make_lung_crop(6), GRID, PatientID="anon")
    examples = load_directory_examples(paths, load_models())
    assert (len(examples.labelled), len(examples.unlabelled), len(examples.validation)) == (2, 4, 1)
    assert get_patient_ids(examples.unlabelled) == get_patient_ids(examples.labelled) | {"anon"}
    assert get_patient_ids(examples.validation).isdisjoint(get_patient_ids(examples.unlabelled))


def test_load_directory_examples_patient_table_sets_splits_and_skips_test(paths, tmp_path):
    (paths.image_directory / "case3_a.nii.gz").write_text("never to be opened")
    splits = {1: "Train", 2: "VAL", 3: "test"}
    rows = [
        f"{name},P{patient},{split}"
        for patient, split in splits.items()
        for name in (f"case{patient}_a", f"Case{patient}_b")
    ]
    table = tmp_path / "patients.csv"
    table.write_text("\n".join(["seriesuid,Patient ID,split", *rows]))
    examples = load_directory_examples(replace(paths, patient_table_path=table), load_models())
    assert (get_patient_ids(examples.unlabelled), get_patient_ids(examples.validation)) == (
        {"p1"},
        {"p2"},
    )
    table.write_text(table.read_text().replace("Case1_b,P1", "Case1_b,P2"))
    with pytest.raises(Refusal, match="two splits"):
        load_directory_examples(replace(paths, patient_table_path=table), load_models())


def test_train_segmentation_cancelled_resumes_to_same_weights(
    paths, tmp_path, monkeypatch, run_cli
):
    monkeypatch.setattr("napari_lungai.training.trainer.CHECKPOINT_INTERVAL_STEPS", 2)
    monkeypatch.setattr("napari_lungai.training.losses.segmentation.BATCH_SIZE", 2)
    reference_directory = tmp_path / "uninterrupted"
    cancel = Event()
    stages = []
    sources = ["--images", paths.image_directory, "--masks", paths.mask_directory]
    sources += ["--device", "cpu"]
    status, output, _ = run_cli(
        "train", "segmentation", *sources, "--out", reference_directory, "--steps", "3"
    )
    assert (status, "1 held-out patients" in output, "It takes 6" in output) == (0, True, True)
    assert pd.read_csv(reference_directory / "segmentation-1.curves.csv").held_out_dice.min() > 0.6
    assert (
        load_models(reference_directory).checksums["segmentation"]
        != load_models().checksums["segmentation"]
    )

    def train(progress=None, steps=3):
        return train_segmentation(
            paths, tmp_path / "out", steps, None, "cpu", progress or Progress()
        )

    def cancel_during_second_member(stage, fraction):
        if "-2" in stage and fraction > 0:
            cancel.set()

    with pytest.raises(Cancelled):
        train(Progress(cancel_during_second_member, cancel))
    with pytest.raises(Refusal, match="other data or settings"):
        train(steps=4)
    resumed, _ = train(Progress(lambda stage, fraction: stages.append((stage[:23], fraction))))
    assert stages.count(("Training segmentation-2", 2 / 3)) == 1
    assert not {("Training segmentation-1", 0), ("Training segmentation-2", 0)} & set(stages)
    assert resumed.read_bytes() == (reference_directory / resumed.name).read_bytes()
    with pytest.raises(Refusal, match="exists"):
        train()


def test_load_directory_examples_unmatched_mask_or_one_patient_is_refused(paths):
    shutil.move(paths.mask_directory / "case1_a.nrrd", paths.mask_directory / "other.nrrd")
    with pytest.raises(Refusal, match="no image for the mask other"):
        load_directory_examples(paths, load_models())
    for name in ("other", "case2_a"):
        (paths.mask_directory / f"{name}.nrrd").unlink()
    with pytest.raises(Refusal, match="two patients"):
        load_directory_examples(paths, load_models())


@pytest.mark.parametrize(
    ("gain", "p_value", "expected"),
    [(0.02, 0.01, "beats"), (0.02, 0.2, "not shown"), (-0.1, 0.01, "worse")],
)
def test_dice_comparison_conclusion_depends_on_significance(gain, p_value, expected):
    comparison = DiceComparison(
        nodule_count=20,
        patient_count=9,
        new_dice=BootstrapEstimate(0.8),
        bundled_dice=BootstrapEstimate(0.8 - gain),
        difference=BootstrapEstimate(gain),
        p_value=p_value,
    )
    assert expected in comparison.conclusion


def test_simulate_corrective_clicks_fall_on_errors_of_their_kind():
    reference_mask, predicted_mask = torch.zeros(2, 16, 16, 16, dtype=torch.bool)
    reference_mask[2:10, 4:12, 4:12] = predicted_mask[6:14, 4:12, 4:12] = True
    clicks = simulate_corrective_clicks(
        PatchSpec(16, 1), predicted_mask, reference_mask, 6, np.random.default_rng(0)
    )
    include_z, exclude_z = ((points[:, 0] + 7.5).tolist() for points in clicks)
    assert len(include_z) + len(exclude_z) == 6
    assert max(include_z) < 6 < 9 < min(exclude_z)


def test_weighted_ensemble_fit_favours_accurate_member():
    rng = np.random.default_rng(0)
    reference_masks = list(rng.random((3, 6, 6, 6)) < 0.3)
    probabilities = [
        np.stack([rng.random(mask.shape), mask * 0.1 + 0.6, rng.random(mask.shape)])
        for mask in reference_masks
    ]
    ensemble = WeightedEnsemble.fit_weights(probabilities, reference_masks)
    assert ensemble.weights[1] > 0.85
    assert (ensemble.predict_mask(probabilities[0]) == reference_masks[0]).mean() > 0.98
