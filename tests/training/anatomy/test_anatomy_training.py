import numpy as np
import pytest
import torch

from napari_lungai.io.phantom import PHANTOM_NODULES
from napari_lungai.training.anatomy.anatomy_recipe import (
    ChestVolume,
    compute_anatomy_loss,
    sample_chests,
)
from napari_lungai.training.anatomy.training_scans import build_anatomy_channels
from napari_lungai.training.data.random_source import RandomSource

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def channels(phantom_scan):
    return build_anatomy_channels(phantom_scan, [])


@pytest.fixture(scope="module")
def batch(channels):
    random = RandomSource(np.random.default_rng(0), CPU)
    return sample_chests([ChestVolume(channels, CPU)], 4, random)


def test_lung_label_includes_nodule_and_excludes_trachea_and_outside_air(phantom_scan, channels):
    points_lps_mm = [PHANTOM_NODULES[0][0], (0, 4, 120), (-165, -120, 0)]
    indices = phantom_scan.geometry.to_isotropic(2.0).find_nearest_voxel(points_lps_mm)
    assert channels[1][tuple(indices.T)].tolist() == [1, 0, 0]


def test_simulated_mass_is_soft_tissue_and_counts_as_lung(batch):
    is_mass = batch.mass > 0.9
    assert is_mass.sum() > 100
    assert batch.images[is_mass].median() == pytest.approx(1.05, abs=0.2)
    assert batch.lung[is_mass].min() > 0.9


def test_anatomy_loss_is_lowest_for_the_labels(batch):
    logits = 12 * torch.stack([batch.lung, batch.mass], dim=1) - 6
    loss = compute_anatomy_loss(logits, batch)
    assert loss < compute_anatomy_loss(logits.flip(1), batch) / 2
    assert loss < compute_anatomy_loss(-logits, batch) / 10
