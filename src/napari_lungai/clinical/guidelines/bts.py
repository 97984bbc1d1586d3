"""The British Thoracic Society's 2015 guideline (Callister et al., Thorax 70, Suppl 2)."""

from dataclasses import replace

from napari_lungai.clinical.growth import (
    GROWTH_THRESHOLD_MM,
    VOLUME_GROWTH_THRESHOLD_PERCENT,
    compute_diameter_change_mm,
    compute_doubling_time_days,
    compute_interval_change,
    compute_percent_change,
    has_solid_core_grown,
)
from napari_lungai.clinical.guidelines.mass import (
    MASS_STEP,
    MASS_TEXT,
    build_mass_recommendation,
    requires_mass_work_up,
)
from napari_lungai.clinical.nodule import (
    LYMPH_NODE_LIMIT_MM,
    Exam,
    Nodule,
    NoduleHistory,
    round_half_up,
)
from napari_lungai.clinical.patient import Patient
from napari_lungai.clinical.recommendation import Recommendation

GUIDELINE_NAME = "BTS"
MAX_SLICE_THICKNESS_MM = 1.25
MANAGEMENT_STEPS = {  # from the least urgent
    "discharge": "No follow-up",
    "stable_discharge": "Discharge",
    "consider_discharge_or_surveillance": "Consider discharge, or continued CT surveillance",
    "ct_2y": "CT surveillance until 2 years",
    "follow_new": "CT surveillance",
    "ct_12m": "CT at 1 year",
    "ct_1y_2y_4y": "CT at 1, 2 and 4 years from the first scan",
    "yearly_ct_or_biopsy": "Yearly CT, or biopsy",
    "ct_surveillance": "CT surveillance",
    "ct_surveillance_or_biopsy": "CT surveillance, or biopsy if clinical suspicion is high",
    "ct_3m": "CT at 3 months",
    "ct_3m_and_12m": "CT at 3 months and at 1 year",
    "brock": "Decide by the Brock risk",
    "consider_treatment_or_ct_within_6m": "Consider treatment, or CT within 6 months",
    "discuss_ct_biopsy_or_treatment": "Discuss CT, biopsy or treatment with the patient",
    "pet_ct_then_herder": "PET-CT, then the Herder risk",
    "consider_biopsy": "Consider image-guided biopsy; or excision, or CT surveillance",
    "work_up": "Work up: biopsy, imaging or resection",
    "biopsy_or_treatment": "Image-guided biopsy, excision or non-surgical treatment",
    "favour_treatment": "Favour resection or non-surgical treatment",
    "resection_or_nonsurgical_treatment": "Resection, or non-surgical treatment if unfit",
    MASS_STEP: MASS_TEXT,
}
FIRST_WORK_UP_STEP = "consider_treatment_or_ct_within_6m"

# The guideline's summary of recommendations and its Figures 1 to 3.
_MIN_AGE = 18
_LOW_RISK_LIMIT = 0.1
_HIGH_RISK_LIMIT = 0.7
_FAST_DOUBLING_DAYS = 400
_SLOW_DOUBLING_DAYS = 600
_VOLUME_STABILITY_MONTHS = 12
_DIAMETER_STABILITY_MONTHS = 24
_SUBSOLID_FROM_MM = 5
_SUBSOLID_GROWTH_MM = 2
_SUBSOLID_PERSISTENCE_MONTHS = 3
_SUBSOLID_STABILITY_MONTHS = 48
_SOLID_STEPS = {  # by unit, then by minimum size in descending order
    "mm³": {300: "brock", 80: "ct_3m_and_12m", 0: "discharge"},
    "mm": {8: "brock", 6: "ct_3m_and_12m", 5: "ct_12m", 0: "discharge"},
}
_STEPS_BY_UPTAKE = {
    "absent": "ct_surveillance_or_biopsy",
    "faint": "consider_biopsy",
    "moderate": "biopsy_or_treatment",
    "intense": "biopsy_or_treatment",
}
"""This project's convention for a PET result without a Herder risk; the guideline has none."""


def find_exclusion(patient: Patient) -> Recommendation | None:
    """Return why the guideline gives no recommendation for `patient`, or None if it gives one."""
    if patient.age is None:
        return Recommendation.from_missing_inputs(
            GUIDELINE_NAME, patient.list_missing_titles(["age"])
        )
    return (
        Recommendation.create_not_applicable(GUIDELINE_NAME, "it is for adults")
        if patient.age < _MIN_AGE
        else None
    )


def assess_nodule(
    nodule: Nodule,
    history: NoduleHistory | None,
    exam: Exam,
    brock: Recommendation,
    herder: Recommendation,
) -> Recommendation:
    """Return the recommendation for `nodule`, given its Brock and Herder results."""
    if requires_mass_work_up(nodule):
        return build_mass_recommendation(GUIDELINE_NAME, nodule, history)
    if nodule.benign:
        return _build_recommendation("discharge", "benign")
    if not nodule.is_parenchymal:
        return Recommendation.create_not_applicable(
            GUIDELINE_NAME, "it is not for cysts or airways"
        )
    baseline = _assess_baseline(nodule, exam, brock, herder)
    if history is None:
        return baseline
    return _assess_against_prior(nodule, history, exam, baseline, brock, herder)


def _assess_against_prior(
    nodule: Nodule,
    history: NoduleHistory,
    exam: Exam,
    baseline: Recommendation,
    brock: Recommendation,
    herder: Recommendation,
) -> Recommendation:
    """Return the follow-up recommendation, given the `baseline` one that ignores the prior."""
    earlier = history.prior_nodule
    if earlier is None:
        if baseline.outcome == "discharge" and not _is_lymph_node(nodule):
            return _build_recommendation("follow_new", "small, but new since the prior")
        return baseline
    if baseline.outcome == "discharge" and _is_still_exempt(nodule, earlier, history, exam):
        return baseline
    if history.interval_days is None:
        return Recommendation.from_missing_inputs(
            GUIDELINE_NAME, exam.list_missing_titles(["days_since_prior"])
        )
    if nodule.type == "solid" and not has_solid_core_grown(earlier, nodule):
        follow_up = _assess_solid_follow_up(nodule, earlier, history, exam)
    else:
        follow_up = _assess_subsolid_follow_up(nodule, earlier, history, brock)
    if follow_up is None:
        if baseline.outcome == "discharge":
            baseline = _build_recommendation(
                "ct_surveillance", "under the size threshold on this CT only"
            )
        return baseline.add_notes("intervals count from the CT that first showed it")
    if nodule.is_pet_avid or (herder.risk or 0) >= _LOW_RISK_LIMIT:
        return _select_more_urgent(baseline, follow_up)  # stability does not cancel a PET result
    return follow_up


def _is_lymph_node(nodule: Nodule) -> bool:
    return nodule.has_lymph_node_morphology and nodule.max_diameter_mm < LYMPH_NODE_LIMIT_MM


def _get_solid_size(nodule: Nodule, exam: Exam) -> tuple[float, str]:
    """Return the size that classifies a solid nodule, and its unit."""
    if exam.size_by == "diameter":
        return nodule.max_diameter_mm, "mm"
    return round_half_up(nodule.volume_mm3), "mm³"


def _get_follow_up_threshold(unit: str) -> int:
    return min(size for size, step in _SOLID_STEPS[unit].items() if step != "discharge")


def _is_below_threshold(nodule: Nodule, exam: Exam) -> bool:
    if nodule.type != "solid":
        return nodule.max_diameter_mm < _SUBSOLID_FROM_MM
    size, unit = _get_solid_size(nodule, exam)
    return size < _get_follow_up_threshold(unit)


def _is_still_exempt(nodule: Nodule, earlier: Nodule, history: NoduleHistory, exam: Exam) -> bool:
    """Return whether a nodule that needs no follow-up now needed none before and has not grown."""
    if exam.size_by == "diameter":
        history = replace(history, is_diameter_only=True)
    if compute_interval_change(nodule, history).state in ("grown", "denser"):
        return False
    if compute_diameter_change_mm(earlier.long_axis_mm, nodule.long_axis_mm) > GROWTH_THRESHOLD_MM:
        return False
    return _is_lymph_node(nodule) or _is_below_threshold(earlier, exam)


def _assess_baseline(
    nodule: Nodule, exam: Exam, brock: Recommendation, herder: Recommendation
) -> Recommendation:
    if nodule.type != "solid":
        if _is_below_threshold(nodule, exam):
            return _build_recommendation("discharge", "subsolid, under 5 mm")
        return _build_recommendation("ct_3m", "subsolid, 5 mm or more")
    if _is_lymph_node(nodule) and not nodule.is_pet_avid:
        return _build_recommendation(
            "discharge", "typical perifissural or subpleural nodule under 10 mm"
        )
    size, unit = _get_solid_size(nodule, exam)
    min_size = next(limit for limit in _SOLID_STEPS[unit] if size >= limit)
    step = _SOLID_STEPS[unit][min_size]
    band = f"{min_size} or more" if min_size else f"under {_get_follow_up_threshold(unit)}"
    rule = f"solid, {size:g} {unit} ({band})"
    if step != "brock" and not nodule.is_pet_avid:
        return _build_recommendation(step, rule)
    if herder.risk is not None:
        return _assess_herder_risk(herder.risk, f"{rule}, Herder {herder.text}")
    if nodule.uptake:
        recommendation = _build_recommendation(
            _STEPS_BY_UPTAKE[nodule.uptake], f"{rule}, {nodule.uptake} uptake"
        )
        recommendation = recommendation.add_notes(
            "no Herder risk is available, so this rests on the PET uptake alone"
        )
        return replace(recommendation, needs=herder.needs)
    return _assess_brock_risk(brock, rule, "ct_3m_and_12m", "pet_ct_then_herder")


def _assess_herder_risk(risk: float, rule: str) -> Recommendation:
    if risk < _LOW_RISK_LIMIT:
        return _build_recommendation("ct_surveillance", f"{rule} (under 10)")
    if risk <= _HIGH_RISK_LIMIT:
        return _build_recommendation("consider_biopsy", f"{rule} (10 to 70)")
    return _build_recommendation("resection_or_nonsurgical_treatment", f"{rule} (over 70)")


def _assess_brock_risk(
    brock: Recommendation, rule: str, low_risk_step: str, high_risk_step: str
) -> Recommendation:
    if brock.risk is None:
        return replace(_build_recommendation("brock", rule), needs=brock.needs)
    if brock.risk < _LOW_RISK_LIMIT:
        return _build_recommendation(low_risk_step, f"{rule}, Brock {brock.text} (under 10)")
    return _build_recommendation(high_risk_step, f"{rule}, Brock {brock.text} (10 or more)")


def _assess_solid_follow_up(
    nodule: Nodule, earlier: Nodule, history: NoduleHistory, exam: Exam
) -> Recommendation | None:
    """Apply Figure 2; return None while a stable nodule is within its first year."""
    months = history.interval_months or 0
    gain = compute_diameter_change_mm(earlier.long_axis_mm, nodule.long_axis_mm)
    if exam.size_by == "diameter":
        rule = f"solid, {gain:+.1f} mm in diameter"
        if gain > GROWTH_THRESHOLD_MM:
            volume_ratio = (nodule.long_axis_mm / earlier.long_axis_mm) ** 3
            return _assess_doubling_time(volume_ratio, history, rule, "ct_surveillance")
        if months < _VOLUME_STABILITY_MONTHS:
            return None
        if months < _DIAMETER_STABILITY_MONTHS:
            return _build_recommendation("ct_2y", "solid, stable by diameter alone")
        return _build_recommendation(
            "stable_discharge", f"solid, stable by diameter for {months} months"
        )
    percent = compute_percent_change(earlier.volume_mm3, nodule.volume_mm3)
    rule = f"solid, {percent:+.0f} % in volume"
    if percent >= VOLUME_GROWTH_THRESHOLD_PERCENT:
        if _is_below_threshold(nodule, exam) and gain <= GROWTH_THRESHOLD_MM:
            recommendation = _build_recommendation("ct_surveillance", rule)
            return recommendation.add_notes(
                "volumetry is imprecise under 80 mm³, so growth is unconfirmed"
            )
        volume_ratio = nodule.volume_mm3 / earlier.volume_mm3
        slow_step = "consider_discharge_or_surveillance"
        return _assess_doubling_time(volume_ratio, history, rule, slow_step)
    if months < _VOLUME_STABILITY_MONTHS:
        return None
    mean_gain = compute_diameter_change_mm(earlier.mean_diameter_mm, nodule.mean_diameter_mm)
    if mean_gain > GROWTH_THRESHOLD_MM:
        return _build_recommendation(
            "ct_surveillance", f"{rule}, but {mean_gain:+.1f} mm in diameter"
        )
    return _build_recommendation("stable_discharge", f"{rule} (under 25) after {months} months")


def _assess_doubling_time(
    volume_ratio: float, history: NoduleHistory, rule: str, slow_step: str
) -> Recommendation:
    """Classify growth; `slow_step` applies to a doubling time over 600 days after a year."""
    days = round(compute_doubling_time_days(1, volume_ratio, history.interval_days or 0) or 0)
    rule = f"{rule}, doubling time {days} days"
    if days < _FAST_DOUBLING_DAYS:
        return _build_recommendation("work_up", f"{rule} (under 400)")
    if days <= _SLOW_DOUBLING_DAYS:
        return _build_recommendation("yearly_ct_or_biopsy", f"{rule} (400 to 600)")
    if (history.interval_months or 0) < _VOLUME_STABILITY_MONTHS:
        recommendation = _build_recommendation("ct_12m", f"{rule} (over 600)")
        return recommendation.add_notes("intervals count from the CT that first showed it")
    return _build_recommendation(slow_step, f"{rule} (over 600)")


def _assess_subsolid_follow_up(
    nodule: Nodule, earlier: Nodule, history: NoduleHistory, brock: Recommendation
) -> Recommendation | None:
    """Apply Figure 3; return None until an unchanged nodule has persisted for 3 months."""
    months = history.interval_months or 0
    if has_solid_core_grown(earlier, nodule):
        return _build_recommendation(
            "favour_treatment", "subsolid, with a new or larger solid component"
        )
    if compute_diameter_change_mm(earlier.long_axis_mm, nodule.long_axis_mm) >= _SUBSOLID_GROWTH_MM:
        rule = "subsolid, grown by 2 mm or more"
        return _build_recommendation("consider_treatment_or_ct_within_6m", rule)
    if max(earlier.max_diameter_mm, nodule.max_diameter_mm) < _SUBSOLID_FROM_MM:
        return _build_recommendation("discharge", "subsolid, under 5 mm and not grown by 2 mm")
    if months < _SUBSOLID_PERSISTENCE_MONTHS:
        return None
    if nodule.worrying:
        rule = "subsolid, persistent, with suspicious morphology"
        return _build_recommendation("discuss_ct_biopsy_or_treatment", rule)
    is_stable = (
        compute_interval_change(nodule, history).state in ("stable", "shrunk")
        and not nodule.slow_growth
    )
    if is_stable and history.is_prior_confirmed and months >= _SUBSOLID_STABILITY_MONTHS:
        return _build_recommendation("stable_discharge", f"subsolid, stable for {months} months")
    rule = "subsolid, not grown by 2 mm"
    return _assess_brock_risk(brock, rule, "ct_1y_2y_4y", "discuss_ct_biopsy_or_treatment")


def _select_more_urgent(first: Recommendation, second: Recommendation) -> Recommendation:
    return max(
        first,
        second,
        key=lambda recommendation: list(MANAGEMENT_STEPS).index(str(recommendation.outcome)),
    )


def _build_recommendation(step: str, rule: str) -> Recommendation:
    return Recommendation(GUIDELINE_NAME, step, MANAGEMENT_STEPS[step], rule)
