import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_lungai.stats.figures_of_merit import (
    compute_auc,
    compute_operating_points,
    compute_wafroc,
)

RATINGS = st.lists(st.sampled_from([-np.inf, 1.0, 2.0, 3.5]), min_size=2, max_size=8).map(np.array)


@given(RATINGS, RATINGS)
def test_compute_auc_any_ratings_equals_concordant_fraction_and_curve_area(normal, diseased):
    pairs = (diseased > normal[:, None]) + (diseased == normal[:, None]) / 2
    fp_counts, tp_counts = compute_operating_points(normal, diseased)
    assert compute_auc(normal, diseased).value == pytest.approx(pairs.mean())
    assert np.trapezoid(tp_counts / tp_counts[-1], fp_counts / fp_counts[-1]) == pytest.approx(
        pairs.mean()
    )


@given(RATINGS, RATINGS)
def test_compute_jackknife_values_any_ratings_equal_leave_one_out(normal, diseased):
    expected = [compute_auc(np.delete(normal, k), diseased).value for k in range(len(normal))]
    expected += [compute_auc(normal, np.delete(diseased, k)).value for k in range(len(diseased))]
    assert compute_auc(normal, diseased).compute_jackknife_values() == pytest.approx(expected)


def test_compute_wafroc_missed_lesion_ties_with_unmarked_normal_case():
    lesions, weights = np.array([5, -np.inf]), np.array([0.8, 0.2])
    merit = compute_wafroc(np.array([-np.inf]), lesions, np.array([0, 0]), weights)
    assert merit.value == pytest.approx(0.8 + 0.2 / 2)
