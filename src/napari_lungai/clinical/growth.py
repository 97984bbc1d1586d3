"""The change in a nodule between two scans."""

from dataclasses import dataclass
from math import hypot, log

from napari_lungai.clinical.nodule import Nodule, NoduleHistory, round_half_up
from napari_lungai.core.errors import InvalidArgumentError

GROWTH_THRESHOLD_MM = 1.5
"""A change in diameter up to this is measurement error (Lung-RADS v2022, note 6)."""
VOLUME_GROWTH_THRESHOLD_PERCENT = 25
"""The smallest significant change in volume (BTS 2015)."""

# The coefficient of variation by minimum volume in mm³: QIBA's small lung nodule profile, as
# the ELCAP calculator (ParaxialTechnologies/SAMI-VAPALS-ELCAP) gives it.
_QIBA_CV = {113: 0.29, 154: 0.23, 268: 0.19, 382: 0.16, 524: 0.14, 697: 0.12, 905: 0.11}
_Z_95 = 1.96


def compute_doubling_time_days(
    prior_volume_mm3: float, current_volume_mm3: float, interval_days: float
) -> float | None:
    """Return the volume doubling time in days: negative for shrinkage, None for no change."""
    if min(prior_volume_mm3, current_volume_mm3, interval_days) <= 0:
        raise InvalidArgumentError(
            f"prior_volume_mm3={prior_volume_mm3:g}, current_volume_mm3={current_volume_mm3:g} and "
            f"interval_days={interval_days:g} must all be above 0 for a doubling time."
        )
    if prior_volume_mm3 == current_volume_mm3:
        return None
    return interval_days * log(2) / log(current_volume_mm3 / prior_volume_mm3)


def compute_diameter_change_mm(prior_mm: float, current_mm: float) -> float:
    """Return the increase to 0.1 mm, since 8.3 - 6.8 exceeds 1.5 in floating point."""
    return round(round_half_up(current_mm, 1) - round_half_up(prior_mm, 1), 1)


def compute_volume_error_mm3(volume_mm3: float) -> float | None:
    """Return half the 95 % interval of a volume in mm³, or None under 113 mm³."""
    lower_limits_mm3 = [limit_mm3 for limit_mm3 in _QIBA_CV if limit_mm3 <= volume_mm3]
    if not lower_limits_mm3:
        return None
    return _Z_95 * _QIBA_CV[max(lower_limits_mm3)] * volume_mm3


def compute_percent_change(earlier: float, current: float) -> float:
    """Return the relative change in percent, rounded so that an exact 25 % compares as 25."""
    return round(100 * (current / earlier - 1), 6)


@dataclass(frozen=True)
class IntervalChange:
    """`state` is new, grown, denser, stable, shrunk or, outside the prior's field, not covered."""

    state: str
    diameter_change_mm: float | None = None
    volume_change_percent: float | None = None
    """None if a diameter was typed."""
    doubling_days: float | None = None
    """None unless the volume increased."""
    exceeds_measurement_error: bool | None = None
    """Whether the diameter or the volume changed by more than its error; None if unknown."""

    def __str__(self) -> str:
        """Return one verdict, followed by the measurements that support it."""
        if self.diameter_change_mm is None:
            return self.state
        measurements = [f"{self.diameter_change_mm:+.1f} mm"]
        if self.volume_change_percent is None:
            measurements[0] += " by typed diameter"
        else:
            measurements.append(f"{self.volume_change_percent:+.0f} % in volume")
        if self.state == "grown" and self.doubling_days:
            measurements.append(f"doubling time {self.doubling_days:.0f} days")
        verdict = self.state
        if self.state in ("grown", "shrunk") and not self.exceeds_measurement_error:
            verdict = f"possibly {self.state}, by volume only"
        return f"{verdict}: {', '.join(measurements)}"


def compute_interval_change(nodule: Nodule, history: NoduleHistory) -> IntervalChange:
    """Compare `nodule` with its measurements on the prior."""
    prior_nodule = history.prior_nodule
    if prior_nodule is None:
        return IntervalChange("new")
    diameter_change_mm = compute_diameter_change_mm(
        prior_nodule.mean_diameter_mm, nodule.mean_diameter_mm
    )
    if history.is_diameter_only:
        return _compare_diameters(prior_nodule, nodule, diameter_change_mm, history.interval_days)
    volume_percent = compute_percent_change(prior_nodule.volume_mm3, nodule.volume_mm3)
    doubling_days = None
    if history.interval_days and volume_percent > 0:
        doubling_days = compute_doubling_time_days(
            prior_nodule.volume_mm3, nodule.volume_mm3, history.interval_days
        )
    state = _classify_change(prior_nodule, nodule, diameter_change_mm, volume_percent)
    exceeds_diameter_error = (
        diameter_change_mm > GROWTH_THRESHOLD_MM
        if state == "grown"
        else diameter_change_mm < -GROWTH_THRESHOLD_MM
    )
    exceeds_error = exceeds_diameter_error or _exceeds_volume_error(prior_nodule, nodule)
    return IntervalChange(state, diameter_change_mm, volume_percent, doubling_days, exceeds_error)


def has_solid_core_grown(prior_nodule: Nodule, nodule: Nodule) -> bool:
    """Return whether a subsolid nodule's solid component is new or has grown."""
    if nodule.type == "ground_glass" or prior_nodule.type == "solid":
        return False
    return (
        prior_nodule.type == "ground_glass"
        or compute_diameter_change_mm(prior_nodule.core_mm, nodule.core_mm) > GROWTH_THRESHOLD_MM
    )


def _compare_diameters(
    prior_nodule: Nodule, nodule: Nodule, diameter_change_mm: float, interval_days: int | None
) -> IntervalChange:
    """Return the change by mean diameter alone, with no doubling time within its error."""
    doubling_days = None
    if interval_days and diameter_change_mm > GROWTH_THRESHOLD_MM:
        doubling_days = compute_doubling_time_days(
            prior_nodule.mean_diameter_mm**3, nodule.mean_diameter_mm**3, interval_days
        )
    state = _classify_change(prior_nodule, nodule, diameter_change_mm, volume_percent=0)
    return IntervalChange(
        state,
        diameter_change_mm,
        doubling_days=doubling_days,
        exceeds_measurement_error=abs(diameter_change_mm) > GROWTH_THRESHOLD_MM,
    )


def _classify_change(
    prior_nodule: Nodule, nodule: Nodule, diameter_change_mm: float, volume_percent: float
) -> str:
    if (
        diameter_change_mm > GROWTH_THRESHOLD_MM
        or volume_percent >= VOLUME_GROWTH_THRESHOLD_PERCENT
    ):
        return "grown"
    if has_solid_core_grown(prior_nodule, nodule):
        return "denser"
    if (
        diameter_change_mm < -GROWTH_THRESHOLD_MM
        or volume_percent <= -VOLUME_GROWTH_THRESHOLD_PERCENT
    ):
        return "shrunk"
    return "stable"


def _exceeds_volume_error(prior_nodule: Nodule, nodule: Nodule) -> bool | None:
    """Compare the change in volume with QIBA's error; return None for small or subsolid nodules."""
    prior_error_mm3 = compute_volume_error_mm3(prior_nodule.volume_mm3)
    current_error_mm3 = compute_volume_error_mm3(nodule.volume_mm3)
    if not (prior_nodule.type == nodule.type == "solid" and prior_error_mm3 and current_error_mm3):
        return None
    # The errors of two independent measurements add in quadrature.
    return abs(nodule.volume_mm3 - prior_nodule.volume_mm3) > hypot(
        prior_error_mm3, current_error_mm3
    )
