"""Poses: 3 x 3 matrices that flip, rotate and scale row vectors of (z, y, x) offsets."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from napari_lungai.core.geometry import FloatArray

IDENTITY_POSE = np.eye(3)


def transform_offsets(offsets_mm: Tensor, pose: FloatArray, center_zyx: FloatArray) -> Tensor:
    """Convert offsets, shape (..., 3), to indices around `center_zyx` in a 1 mm volume."""
    return offsets_mm @ torch.from_numpy(pose).float() + torch.from_numpy(center_zyx).float()


def draw_axis_aligned_pose(rng: Generator) -> FloatArray:
    """Draw random flips of each axis and a random swap of y and x. These need no interpolation."""
    flips = np.diag(rng.choice([-1.0, 1.0], 3))
    return np.asarray(flips[[0, *rng.permutation([1, 2])]])
