"""Rounding, doubling time, measurement error and the statement of change."""

import pytest

from napari_lungai import Refusal
from napari_lungai.clinical.growth import (
    compute_doubling_time_days,
    compute_interval_change,
    compute_volume_error_mm3,
)
from napari_lungai.clinical.guidelines.fleischner import round_mean_diameter_mm
from napari_lungai.clinical.nodule import NoduleHistory, compute_mean_diameter_mm
from support.guideline_cases import make_nodule


def compare_volumes(earlier_mm3, current_mm3):
    return compute_interval_change(
        make_nodule(volume_mm3=current_mm3), NoduleHistory(make_nodule(volume_mm3=earlier_mm3), 365)
    )


@pytest.mark.parametrize(
    ("long_mm", "short_mm", "expected"),
    [
        (6.0, 5.8, (5.9, 6)),
        (6.1, 5.8, (6.0, 6)),
        (6.0, 5.0, (5.5, 6)),
        (5.9, 5.0, (5.5, 5)),
        (8.1, 7.8, (8.0, 8)),
        (9.0, 8.0, (8.5, 9)),
        (8.8, 8.0, (8.4, 8)),
        (15.0, 9.5, (12.3, 12)),
    ],
)
def test_mean_diameter_ties_round_up_once(long_mm, short_mm, expected):
    mean_mm = compute_mean_diameter_mm(long_mm, short_mm)
    nodule = make_nodule(mean_mm, long_axis_mm=long_mm, short_axis_mm=short_mm)
    assert (mean_mm, round_mean_diameter_mm(nodule)) == expected


@pytest.mark.parametrize(
    ("earlier_mm3", "current_mm3", "days", "expected"),
    [
        (100, 200, 365, 365),
        (100, 400, 365, 182.5),
        (100, 125, 90, 279.57),
        (200, 100, 365, -365),
        (100, 100, 365, None),
    ],
)
def test_doubling_days_exponential_growth_matches(earlier_mm3, current_mm3, days, expected):
    assert compute_doubling_time_days(earlier_mm3, current_mm3, days) == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize("arguments", [(100, 150, 0), (0, 150, 90)])
def test_doubling_days_zero_input_raises_refusal(arguments):
    with pytest.raises(Refusal, match="doubling time"):
        compute_doubling_time_days(*arguments)


@pytest.mark.parametrize(
    ("first_mm3", "last_mm3", "variation"),
    [
        (113, 153, 0.29),
        (154, 267, 0.23),
        (268, 381, 0.19),
        (382, 523, 0.16),
        (524, 696, 0.14),
        (697, 904, 0.12),
        (905, 2000, 0.11),
    ],
)
def test_volume_error_each_band_uses_qiba_coefficient(first_mm3, last_mm3, variation):
    for volume_mm3 in (first_mm3, last_mm3):
        assert compute_volume_error_mm3(volume_mm3) == pytest.approx(1.96 * variation * volume_mm3)


def test_change_by_volume_reports_error_and_doubling_time():
    doubled = compare_volumes(1000, 2000)
    assert (doubled.doubling_days, doubled.exceeds_measurement_error) == (365, True)
    assert compare_volumes(50, 112).exceeds_measurement_error is None
    halved = compare_volumes(200, 100)
    assert (halved.state, halved.doubling_days) == ("shrunk", None)


def test_change_diameter_beyond_error_states_growth_only():
    earlier = make_nodule(41, volume_mm3=30_000)
    change = compute_interval_change(
        make_nodule(46, volume_mm3=38_400), NoduleHistory(earlier, 100)
    )
    assert str(change) == "grown: +5.0 mm, +28 % in volume, doubling time 281 days"
    assert change.exceeds_measurement_error


def test_change_volume_within_error_states_possible_growth():
    change = compare_volumes(120, 160)
    assert (change.state, change.exceeds_measurement_error) == ("grown", False)
    assert str(change).startswith("possibly grown, by volume only: +0.0 mm, +33 %")


def test_change_stable_states_no_doubling_time():
    assert str(compare_volumes(1000, 1100)) == "stable: +0.0 mm, +10 % in volume"
    typed = compute_interval_change(
        make_nodule(5.4), NoduleHistory(make_nodule(5), 90, is_diameter_only=True)
    )
    assert (typed.state, typed.doubling_days) == ("stable", None)
