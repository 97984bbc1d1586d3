"""The Obuchowski-Rockette analysis of any figure of merit, with Hillis's degrees of freedom.

Obuchowski and Rockette, Communications in Statistics 24 (1995); Hillis, Statistics in Medicine 26
(2007). Whatever the data do not define is NaN.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from napari_lungai.core.geometry import FloatArray
from napari_lungai.stats.agreement import compute_mean_squares

VARIANCE_EPSILON = 1e-20
"""A variance below this is rounding error, and counts as zero."""
MAX_DEGREES_OF_FREEDOM = 1e9
"""Replaces infinite degrees of freedom in the distribution functions."""


@dataclass(frozen=True, eq=False)
class JackknifeValues:
    """A figure of merit, shape (arms, readers), and its leave-one-out values (..., cases)."""

    values: FloatArray
    leave_one_out: FloatArray

    def __getitem__(self, index: Any) -> "JackknifeValues":
        return JackknifeValues(self.values[index], self.leave_one_out[index])

    def __sub__(self, other: "JackknifeValues") -> "JackknifeValues":
        return JackknifeValues(self.values - other.values, self.leave_one_out - other.leave_one_out)

    def compute_deviations(self) -> FloatArray:
        """Return centred values, scaled so that two cells' dot product is their covariance."""
        case_count = self.leave_one_out.shape[-1]
        centered = self.leave_one_out - self.leave_one_out.mean(-1, keepdims=True)
        return np.asarray(centered * np.sqrt((case_count - 1) / case_count))


@dataclass(frozen=True)
class MrmcEstimate:
    """A value with a t-distributed error."""

    value: float
    standard_error: float
    degrees_of_freedom: float

    @property
    def interval(self) -> list[float]:
        """The 95 % confidence interval."""
        half_width = float(stdtrit(self._finite_df, 0.975)) * self.standard_error
        return [self.value - half_width, self.value + half_width]

    @property
    def p_value(self) -> float:
        """The two-sided p-value against zero."""
        return float(2 * stdtr(self._finite_df, -abs(self.value / self.standard_error)))

    @property
    def _finite_df(self) -> float:
        return min(self.degrees_of_freedom, MAX_DEGREES_OF_FREEDOM)

    def to_json(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "se": self.standard_error,
            "df": self.degrees_of_freedom,
            "interval": self.interval,
        }


@dataclass(frozen=True)
class VarianceComponents:
    """The mean squares of treatments (arms) and readers, and the covariances due to cases."""

    arm_count: int
    reader_count: int
    ms_t: float
    ms_r: float
    ms_tr: float
    var: float
    cov1: float
    """The same reader in different arms."""
    cov2: float
    """Different readers in the same arm."""
    cov3: float
    """Different readers in different arms."""

    @property
    def cov2_minus_cov3(self) -> float:
        """The covariance that the cases give to two readers' changes between arms."""
        return max(self.cov2 - self.cov3, 0) if self.reader_count > 1 else 0.0

    def to_json(self) -> dict[str, float]:
        return {
            "arms": self.arm_count,
            "readers": self.reader_count,
            "ms_t": self.ms_t,
            "ms_r": self.ms_r,
            "ms_tr": self.ms_tr,
            "var": self.var,
            "cov1": self.cov1,
            "cov2": self.cov2,
            "cov3": self.cov3,
        }

    def compute_random_readers_random_cases_test(self) -> dict[str, float]:
        denominator, ddf = self._compute_denominator()
        return _run_f_test(self.ms_t / denominator, self.arm_count - 1, ddf)

    def compute_fixed_readers_test(self) -> dict[str, float]:
        error = _mask_zero_variance(
            self.var - self.cov1 + (self.reader_count - 1) * self.cov2_minus_cov3
        )
        chi2 = (self.arm_count - 1) * self.ms_t / error
        return {
            "chi2": chi2,
            "df": self.arm_count - 1,
            "p": float(chdtrc(self.arm_count - 1, chi2)),
        }

    def compute_fixed_cases_test(self) -> dict[str, float]:
        ndf = self.arm_count - 1
        return _run_f_test(
            self.ms_t / _mask_zero_variance(self.ms_tr), ndf, ndf * (self.reader_count - 1)
        )

    def estimate_difference(self, value: float) -> MrmcEstimate:
        """Add the standard error to a difference of two arms' means, readers and cases random."""
        denominator, ddf = self._compute_denominator()
        return MrmcEstimate(value, (2 * denominator / self.reader_count) ** 0.5, ddf)

    def _compute_denominator(self) -> tuple[float, float]:
        df = (self.arm_count - 1) * (self.reader_count - 1)
        return _compute_hillis_denominator(self.ms_tr, self.reader_count * self.cov2_minus_cov3, df)


def compute_variance_components(jackknife: JackknifeValues) -> VarianceComponents:
    """Compute the components from at least two arms and one reader."""
    arm_count, reader_count = jackknife.values.shape
    deviations = jackknife.compute_deviations()

    def sum_covariances(axes: tuple[int, ...]) -> float:
        """Sum each cell's covariances with the cells along `axes`, and average over cells."""
        return float(np.square(deviations.sum(axes)).sum() / (arm_count * reader_count))

    var, same_reader, same_arm, all_cells = map(sum_covariances, ((), (0,), (1,), (0, 1)))
    cov1 = (same_reader - var) / (arm_count - 1)
    if reader_count == 1:
        ms_t = float(jackknife.values.var(ddof=1))
        return VarianceComponents(arm_count, 1, ms_t, np.nan, np.nan, var, cov1, np.nan, np.nan)
    cov2 = (same_arm - var) / (reader_count - 1)
    cov3 = (all_cells - same_reader - same_arm + var) / ((arm_count - 1) * (reader_count - 1))
    return VarianceComponents(
        arm_count, reader_count, *compute_mean_squares(jackknife.values), var, cov1, cov2, cov3
    )


def estimate_reader_mean(jackknife: JackknifeValues) -> MrmcEstimate:
    """Estimate one arm's mean from its own data, shape (readers,), readers and cases random."""
    reader_count = len(jackknife.values)
    if reader_count < 2:
        return MrmcEstimate(float(jackknife.values[0]) if reader_count else np.nan, np.nan, np.nan)
    deviations = jackknife.compute_deviations()
    cross_products = np.square(deviations.sum(0)).sum() - np.square(deviations).sum()
    cov2 = float(cross_products) / (reader_count * (reader_count - 1))
    error, df = _compute_hillis_denominator(
        float(jackknife.values.var(ddof=1)), reader_count * max(cov2, 0), reader_count - 1
    )
    return MrmcEstimate(float(jackknife.values.mean()), (error / reader_count) ** 0.5, df)


def estimate_single_reader(jackknife: JackknifeValues) -> MrmcEstimate:
    """Estimate one reader's value in one arm, with cases random."""
    variance = _mask_zero_variance(float(np.square(jackknife.compute_deviations()).sum()))
    return MrmcEstimate(float(jackknife.values), variance**0.5, np.inf)


def _compute_hillis_denominator(
    mean_square: float, case_covariance: float, df: int
) -> tuple[float, float]:
    """Return the F statistic's denominator and its degrees of freedom (Hillis 2007)."""
    denominator = _mask_zero_variance(mean_square + case_covariance)
    if np.isnan(denominator):
        return np.nan, np.nan
    if mean_square <= VARIANCE_EPSILON:
        return denominator, np.inf
    return denominator, df * (denominator / mean_square) ** 2


def _mask_zero_variance(value: float) -> float:
    return value if value > VARIANCE_EPSILON else np.nan


def _run_f_test(f: float, ndf: int, ddf: float) -> dict[str, float]:
    return {
        "f": f,
        "ndf": ndf,
        "ddf": ddf,
        "p": float(fdtrc(ndf, min(ddf, MAX_DEGREES_OF_FREEDOM), f)),
    }
