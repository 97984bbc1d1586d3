"""The loss of the lung-box detector, with boxes derived from each scan's enclosed air."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from napari_lungai.core.lung_anatomy import GRID_SPACING_MM, LungAnatomy
from napari_lungai.core.mask import find_bounding_box
from napari_lungai.io.scan_loader import open_scan
from napari_lungai.models.inputs.sampling import IsotropicVolume, normalize_intensity
from napari_lungai.models.networks.yolo import build_cell_grids
from napari_lungai.training.data.dataset import NoduleDataset
from napari_lungai.training.losses.yolo_focal import (
    IGNORED_LABEL,
    POSITIVE_LABEL,
    compute_yolo_focal_loss,
)
from napari_lungai.training.trainer import BatchLoss, ForwardFunction

BATCH_SIZE = 12
IMAGE_SIZE_PIXELS = 128
CONSOLIDATION_PROBABILITY = 0.4
TISSUE_QUANTIZED_HU = 131
_CELL_CENTERS_YX = build_cell_grids(IMAGE_SIZE_PIXELS, IMAGE_SIZE_PIXELS, 1)[0][..., :2].numpy()


def build_lung_box_loss(dataset: NoduleDataset) -> BatchLoss:
    """Return a loss on random, augmented axial slices of the dataset's whole scans."""
    slices: list[tuple[NDArray[np.uint8], NDArray[np.bool_]]] = []
    for path in dataset.scan_paths.values():
        scan = open_scan(path)
        volume = IsotropicVolume.from_scan(scan, spacing_mm=GRID_SPACING_MM)
        slices += zip(volume.quantized_hu, LungAnatomy.from_scan(scan).air_mask, strict=True)

    def compute_loss(network: ForwardFunction, rng: Generator) -> Tensor:
        images = []
        targets = []
        for index in rng.integers(len(slices), size=BATCH_SIZE):
            quantized_hu, air_mask = slices[index]
            quantized_hu, lung_mask = _augment_slice(quantized_hu, air_mask, rng)
            images.append(normalize_intensity(quantized_hu))
            targets.append(_build_target(lung_mask))
        return compute_yolo_focal_loss(network(torch.stack(images)[:, None]), torch.stack(targets))

    return compute_loss


def _augment_slice(
    quantized_hu: NDArray[np.uint8], air_mask: NDArray[np.bool_], rng: Generator
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Scale, flip and shift a slice and its lung mask, and sometimes simulate consolidation."""
    matrix = np.diag(rng.uniform(0.85, 1.2, 2) * [1, rng.choice([-1, 1])])
    output_center_yx = IMAGE_SIZE_PIXELS / 2 + rng.uniform(-14, 14, 2)
    offset = np.divide(quantized_hu.shape, 2) - matrix @ output_center_yx
    shape = (IMAGE_SIZE_PIXELS, IMAGE_SIZE_PIXELS)
    image = ndimage.affine_transform(quantized_hu, matrix, offset, shape, order=1)
    lung_mask = ndimage.affine_transform(air_mask.astype(np.uint8), matrix, offset, shape, order=1)
    is_lung = lung_mask > 0
    if rng.random() < CONSOLIDATION_PROBABILITY:  # part of the lung turns solid; the box stays
        distances = np.linalg.norm(np.indices(shape).T - rng.uniform(20, 108, 2), axis=-1)
        image[(distances < rng.uniform(8, 35)) & is_lung] = TISSUE_QUANTIZED_HU
    return image, is_lung


def _build_target(lung_mask: NDArray[np.bool_]) -> Tensor:
    """Mark the cells near the box's center as positive, and its other cells as ignored."""
    target = np.zeros((*_CELL_CENTERS_YX.shape[:2], 5), np.float32)
    if lung_mask.any():
        box = find_bounding_box(lung_mask)
        start_yx, stop_yx = np.transpose([(axis.start, axis.stop) for axis in box])
        offsets_yx = (start_yx + stop_yx - 1) / 2 - _CELL_CENTERS_YX
        size_yx = stop_yx - start_yx
        is_in_box = (np.abs(offsets_yx) < size_yx / 2 + 2).all(-1)
        is_central = (np.abs(offsets_yx) < size_yx / 8 + 2).all(-1)
        target[is_in_box, 0] = IGNORED_LABEL
        target[is_central, 0] = POSITIVE_LABEL
        target[is_central, 1:3] = offsets_yx[is_central]
        target[is_central, 3:] = size_yx
    return torch.from_numpy(target)
