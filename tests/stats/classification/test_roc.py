import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from napari_lungai.stats.classification.platt_scaling import fit_platt_scaling
from napari_lungai.stats.classification.roc import (
    ClassificationLabels,
    compare_paired_bootstraps,
    compute_calibration_error,
    find_youden_threshold,
    summarize_bootstrap,
)

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 2, 400)
LABELS = RNG.random(400) < expit(LOGITS)


def test_classification_metrics_tied_scores_match_scikit_learn():
    scores, labels = expit(LOGITS).round(1), ClassificationLabels(LABELS, np.arange(400))
    results = labels.compute_metrics(scores, scores > 0.5)
    assert labels.bootstrap_auc(scores)[0] == pytest.approx(metrics.roc_auc_score(LABELS, scores))
    assert results["f1"] == pytest.approx(metrics.f1_score(LABELS, scores > 0.5))
    assert results["brier"] == pytest.approx(metrics.brier_score_loss(LABELS, scores))
    fp_rates, tp_rates, _ = metrics.roc_curve(LABELS, scores)
    is_positive = scores >= find_youden_threshold(LABELS, scores)
    assert is_positive[LABELS].mean() - is_positive[~LABELS].mean() == pytest.approx(
        max(tp_rates - fp_rates)
    )


def test_bootstrap_auc_repeats_within_patients_keep_the_interval():
    patients = np.arange(400)
    original = ClassificationLabels(LABELS, patients).bootstrap_auc(LOGITS)
    repeated = ClassificationLabels(LABELS.repeat(3), patients.repeat(3)).bootstrap_auc(
        LOGITS.repeat(3)
    )
    assert summarize_bootstrap("auc", repeated)["auc_interval"] == pytest.approx(
        summarize_bootstrap("auc", original)["auc_interval"]
    )


def test_compare_paired_bootstraps_only_worse_score_is_significant():
    labels = ClassificationLabels(LABELS, np.arange(400))
    good, noisy = labels.bootstrap_auc(LOGITS), labels.bootstrap_auc(LOGITS + RNG.normal(0, 3, 400))
    assert (
        compare_paired_bootstraps(good, noisy)["p"]
        < 0.001
        < compare_paired_bootstraps(good, noisy)["difference_interval"][0]
    )
    assert compare_paired_bootstraps(good, good)["p"] == 1


def test_fit_platt_scaling_overconfident_scores_become_calibrated():
    overconfident = 5 * LOGITS + 3
    calibrated = expit(np.polyval(fit_platt_scaling(overconfident, LABELS), overconfident))
    assert (
        compute_calibration_error(LABELS, calibrated)
        < 0.06
        < 0.12
        < compute_calibration_error(LABELS, expit(overconfident))
    )
    assert 0 < fit_platt_scaling(np.arange(4.0), [0, 0, 1, 1])[0] < 3
