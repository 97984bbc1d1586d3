"""A focal loss on YOLO's cells.

The loss of ultralytics scores by box overlap, which is mostly noise for a 4-pixel nodule, and it
cannot ignore the marks on which readers disagreed.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d

from napari_lungai.models.networks.yolo import CELL_SIZE_PIXELS, build_cell_grids

NEGATIVE_LABEL = 0
POSITIVE_LABEL = 1
IGNORED_LABEL = -1
_FULL_WEIGHT_SIZE_PIXELS = 11.6
"""A larger object covers many cells, which are down-weighted so that it does not dominate."""


def compute_yolo_focal_loss(cells: Tensor, targets: Tensor) -> Tensor:
    """Return the focal loss plus the box regression loss, per positive cell.

    Args:
        cells: Predictions of all levels, shape (n, cells, 5): logit, center (y, x), size (y, x).
        targets: The finest level, shape (n, rows, columns, 5): label, offset (y, x) from the cell
            to its box's center, size (y, x). Lengths are in pixels.
    """
    targets = _build_multilevel_targets(targets, cells.shape[1])
    logits = cells[..., 0]
    labels = targets[..., 0]
    sizes = targets[..., 3:].mean(-1)
    is_positive = labels == POSITIVE_LABEL
    size_weights = (_FULL_WEIGHT_SIZE_PIXELS / sizes.clamp(min=_FULL_WEIGHT_SIZE_PIXELS)) ** 1.5
    weights = torch.where(is_positive, size_weights, labels == NEGATIVE_LABEL)

    errors = (logits.sigmoid() - is_positive.float()).abs()
    focal_factors = torch.where(is_positive, errors, errors.square())
    cross_entropy = binary_cross_entropy_with_logits(logits, is_positive.float(), reduction="none")
    box_errors = (cells[..., 1:] - targets[..., 1:]).abs()
    box_losses = (box_errors[..., :2].sum(-1) + box_errors[..., 2:].mean(-1)) / (sizes + 4)
    box_losses = box_losses * is_positive
    total: Tensor = (weights * (focal_factors * cross_entropy + box_losses)).sum()
    return total / weights[is_positive].sum().clamp(min=1)


def _build_multilevel_targets(targets: Tensor, cell_count: int) -> Tensor:
    """Convert offsets to absolute centers and append coarser levels: shape (n, cell_count, 5)."""
    rows, columns = targets.shape[1:3]
    finest_grid = build_cell_grids(rows * CELL_SIZE_PIXELS, columns * CELL_SIZE_PIXELS, 1)[0]
    targets = targets.clone()
    targets[..., 1:3] += finest_grid[..., :2]
    levels = [targets.flatten(1, 2)]
    while sum(level.shape[1] for level in levels) < cell_count:
        levels.append(_downsample_targets(targets, 2 ** len(levels)))
    return torch.cat(levels, dim=1)


def _downsample_targets(targets: Tensor, factor: int) -> Tensor:
    """Assign each coarse cell its largest object, which is ignored if smaller than the cell."""
    priority = targets[..., 3] + (targets[..., 0] != NEGATIVE_LABEL)
    _, indices = max_pool2d(priority, factor, return_indices=True)
    coarse = targets.flatten(1, 2).take_along_dim(indices.flatten(1)[..., None], dim=1)
    is_too_small = (coarse[..., 0] == POSITIVE_LABEL) & (coarse[..., 3] < factor * CELL_SIZE_PIXELS)
    coarse[..., 0][is_too_small] = IGNORED_LABEL
    return coarse
