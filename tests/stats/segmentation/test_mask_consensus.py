import pytest

from napari_lungai.stats.segmentation.mask_consensus import (
    compute_dice_matrix,
    compute_majority_mask,
    compute_staple_mask,
)
from napari_lungai.stats.segmentation.overlap import compute_overlap_metrics
from support.synthetic_data import NODULE_CENTERS_LPS_MM, SCAN_GEOMETRY, make_ellipsoid_mask

SMALL, MIDDLE, LARGE = (
    make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[1], diameter)
    for diameter in (6, 9, 13)
)


@pytest.mark.parametrize("joint", [compute_majority_mask, compute_staple_mask])
def test_consensus_nested_or_equal_masks_gives_the_middle_mask(joint):
    for masks in ([LARGE, SMALL, MIDDLE], [MIDDLE] * 3, [MIDDLE]):
        assert joint(masks).has_same_voxels(MIDDLE)
    assert joint(
        [make_ellipsoid_mask(SCAN_GEOMETRY, center, 5) for center in NODULE_CENTERS_LPS_MM]
    ).voxels.any()


def test_compute_staple_mask_two_agreeing_readers_outweigh_three_outliers():
    shifts = ((4, 0, 0), (2, 3.2, 0), (2, -3.2, 0))
    masks = [
        MIDDLE,
        MIDDLE,
        *(
            make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[1] + shift, 9)
            for shift in shifts
        ),
    ]
    assert compute_staple_mask(masks).has_same_voxels(MIDDLE)
    assert not compute_majority_mask(masks).has_same_voxels(MIDDLE)


def test_compute_dice_matrix_several_masks_equals_pairwise_dice():
    masks = [
        SMALL,
        LARGE,
        make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[1] + 3, 8),
        make_ellipsoid_mask(SCAN_GEOMETRY, NODULE_CENTERS_LPS_MM[0], 5),
    ]
    pairs = [compute_overlap_metrics(mask, [other]).dice for mask in masks for other in masks]
    assert compute_dice_matrix(masks).ravel() == pytest.approx(pairs)
