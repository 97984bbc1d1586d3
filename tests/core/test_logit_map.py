from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_lungai.core.geometry import Geometry
from napari_lungai.core.logit_map import LogitMap

GEOMETRY = Geometry((40, 40, 14), (0.7, 0.7, 2.0), (-14.0, -14.0, -13.3))
POINTS_LPS_MM = GEOMETRY.to_lps_mm(np.moveaxis(np.indices(GEOMETRY.shape_zyx), 0, -1))
VOXEL_INDICES = st.tuples(*(st.integers(0, count - 1) for count in GEOMETRY.shape_zyx))


def make_sphere_logits(center, radius_mm):
    return (4 * (radius_mm - np.linalg.norm(POINTS_LPS_MM - center, axis=-1))).astype(np.float32)


def test_to_mask_increasing_level_gives_nested_masks():
    logit_map = LogitMap.from_prediction((1, 0, 0), make_sphere_logits((0, 0, 0), 4), GEOMETRY)
    masks = [logit_map.to_mask(level) for level in np.linspace(-1, 1, 9)]
    assert masks[4].diameter_mm == pytest.approx(8, abs=0.1)
    for tight, wide in pairwise(masks):
        assert tight.volume_mm3 < wide.volume_mm3
        assert wide.contains_points(tight.points_lps_mm).all()


def test_from_prediction_neighbor_is_included_only_if_clicked():
    logits = np.maximum(make_sphere_logits((0, 0, 0), 3), make_sphere_logits((9, 0, 0), 3))
    assert (
        not LogitMap.from_prediction((0, 0, 0), logits, GEOMETRY)
        .to_mask()
        .contains_points((9, 0, 0))
    )
    merged_mask = LogitMap.from_prediction((0, 0, 0), logits, GEOMETRY, [(9, 0, 0)]).to_mask()
    assert merged_mask.contains_points([(0, 0, 0), (10, 0, 0)]).all()


def test_to_mask_tightest_level_after_outside_click_keeps_nodule():
    mask = LogitMap.from_prediction(
        (0, 0, 0), make_sphere_logits((0, 0, 0), 4), GEOMETRY, [(5, 0, 0)]
    ).to_mask(-1)
    assert mask.contains_points([(0, 0, 0), (-1.5, 0, 0), (5, 0, 0)]).all()


@given(
    st.lists(VOXEL_INDICES, max_size=6, unique=True),
    st.integers(0, 6),
    st.sampled_from([-9, 0.5, 4, 12]),
    st.floats(-1, 1),
)
def test_to_mask_any_clicks_are_respected_and_mask_is_not_empty(
    voxels, include_count, radius_mm, level
):
    clicks = GEOMETRY.to_lps_mm(np.reshape(voxels, (-1, 3)))
    include = clicks[:include_count]
    exclude = clicks[include_count:]
    logits = make_sphere_logits(0, radius_mm)
    mask = LogitMap.from_prediction((0, 0, 0), logits, GEOMETRY, include, exclude).to_mask(level)
    assert mask.voxels.any()
    assert mask.contains_points(include).all()
    assert not mask.contains_points(exclude).any()
