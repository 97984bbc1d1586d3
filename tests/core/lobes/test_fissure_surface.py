from itertools import product

import numpy as np
import pytest
from scipy import ndimage

from napari_lungai.core.lobes.evidence import FULL_WEIGHT_PATCH_SIZE
from napari_lungai.core.lobes.plates import detect_plates, smooth_binomial
from napari_lungai.core.lobes.surface import Surface, find_optimal_levels


def test_smooth_binomial_random_volume_matches_scipy():
    volume = np.random.default_rng(0).normal(size=(5, 6, 7)).astype(np.float32)
    kernel = np.einsum("i,j,k", *[np.array([1, 2, 1]) / 4] * 3)
    assert smooth_binomial(volume) == pytest.approx(ndimage.convolve(volume, kernel), abs=1e-5)


def test_detect_plates_plate_beside_tube_is_the_only_large_patch():
    normal_zyx = np.array([0.6, -0.8, 0])
    offsets = np.moveaxis(np.indices((40, 40, 40)), 0, -1) - 20
    plate = np.exp(-((offsets @ normal_zyx) ** 2) / 2)
    tube = np.exp(-((offsets[..., 0] - 10) ** 2 + (offsets[..., 1] + 10) ** 2) / 2)
    search_mask = np.pad(np.ones((36, 36, 36), bool), 2)
    plates = detect_plates((100 * (plate + tube)).astype(np.float32), search_mask)
    is_large = plates.patch_sizes >= FULL_WEIGHT_PATCH_SIZE
    assert is_large.sum() > 1500
    assert np.abs((plates.indices_zyx[is_large] - 20) @ normal_zyx).max() < 1.5
    assert (plates.normals_zyx[is_large] @ normal_zyx).min() > 0.99


def test_find_optimal_levels_single_row_matches_exhaustive_search():
    costs = np.random.default_rng(1).random((1, 5, 4))

    def compute_total_cost(levels):
        steps = np.abs(np.diff(levels))
        return costs[0, range(5), levels].sum() + 0.1 * (steps * (steps + 1) / 2).sum()

    expected = min(product(range(4), repeat=5), key=compute_total_cost)
    assert tuple(find_optimal_levels(costs, 0.1)[0]) == expected


def test_fit_points_curved_sheet_is_recovered():
    y, x = np.random.default_rng(0).uniform(0, 100, (2, 3000))
    points_mm = np.column_stack([0.8 * y + 0.004 * (x - 50) ** 2, y, x])
    plane = Surface.from_plane(points_mm.mean(axis=0), 0.5, points_mm)
    surface = plane.fit_points(points_mm, np.ones(3000), stiffness=0.1)
    assert np.abs(plane.compute_offsets_mm(points_mm)).max() > 10
    assert np.abs(surface.compute_offsets_mm(points_mm)).max() < 0.2
