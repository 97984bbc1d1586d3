import numpy as np

from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.stats.classification.size_baseline import find_nearest_rows


def test_find_nearest_rows_adjacent_nodules_do_not_share_a_score():
    nodules = MarkTable(["a"] * 3, np.array([(4.0, 0, 0), (0, 0, 0), (50, 0, 0)]), np.full(3, 4.0))
    scored = MarkTable(["a"], np.array([(1.0, 0, 0)]), np.array([0.9]))
    assert find_nearest_rows(nodules, scored).tolist() == [-1, 0, -1]
