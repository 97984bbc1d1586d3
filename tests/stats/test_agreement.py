import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from napari_lungai.stats.agreement import compute_icc, compute_kappa

# Shrout and Fleiss, Psychological Bulletin 86 (1979), table 2.
PUBLISHED_RATINGS = np.array(
    [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float
)


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_compute_kappa_two_raters_matches_scikit_learn(weights):
    random = np.random.default_rng(0)
    ratings = (random.integers(1, 6, (80, 1)) + random.integers(-1, 2, (80, 2))).clip(1, 5)
    value, (low, high) = compute_kappa(ratings.astype(float), weights)
    assert value == pytest.approx(cohen_kappa_score(*ratings.T, weights=weights))
    assert low < value < high


def test_compute_kappa_repeats_within_clusters_keep_the_interval():
    copies = np.repeat(PUBLISHED_RATINGS, 5, axis=0)
    _, clustered = compute_kappa(copies, "linear", np.repeat(np.arange(6), 5))
    assert clustered == pytest.approx(compute_kappa(PUBLISHED_RATINGS, "linear")[1])


def test_compute_icc_incomplete_subject_is_skipped_and_published_value_results():
    value, limits = compute_icc(np.vstack([PUBLISHED_RATINGS, [1, np.nan, 9, 9]]))
    assert [value, *limits] == pytest.approx([0.290, 0.019, 0.761], abs=5e-4)


@pytest.mark.parametrize("figure", [compute_kappa, compute_icc])
def test_agreement_perfect_is_one_and_degenerate_is_nan(figure):
    assert figure(PUBLISHED_RATINGS[:, [0, 0, 0]]) == (1, [1, 1])
    assert np.isnan(figure(np.ones((5, 3)))[0])
    assert np.isnan(figure(PUBLISHED_RATINGS[:, :1])[0])
