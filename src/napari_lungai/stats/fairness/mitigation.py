"""Three mitigations of a gap between groups (Manful et al.), fitted on half of a cohort."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

import numpy as np

from napari_lungai.clinical.screening.strategies import (
    PLCO,
    PLCO_NO_RACE,
    PLCO_UPDATE,
    USPSTF_2021,
    StrategyDecision,
)
from napari_lungai.core.geometry import BoolArray, FloatArray
from napari_lungai.stats.fairness.groups import Grouping, format_group_name, is_group_too_small

MitigationKind = Literal["uniform", "group_specific", "blend"]
TargetMetric = Literal["sensitivity", "specificity"]
ONTARIO_THRESHOLD = 0.02


@dataclass(frozen=True)
class Mitigation:
    """A change to the strategy of `base_decision`, and who is eligible after it (1, 0 or NaN)."""

    kind: MitigationKind
    base_decision: StrategyDecision
    description: str
    eligible: FloatArray
    is_fitted: bool


def select_fitting_half(has_cancer: BoolArray, grouping: Grouping, seed: int) -> BoolArray:
    """Return a mask of a random half of the people, stratified by group and by cancer."""
    random_keys = np.random.default_rng(seed).random(len(has_cancer))
    fitting_mask = np.zeros(len(has_cancer), bool)
    fitting_mask[np.argsort(2 * grouping.group_indices + has_cancer + random_keys)[::2]] = True
    return fitting_mask


def build_mitigations(
    decisions: list[StrategyDecision],
    has_cancer: BoolArray,
    grouping: Grouping,
    fitting_mask: BoolArray,
    target_metric: TargetMetric,
) -> list[Mitigation]:
    """Return the mitigations fitted on `fitting_mask`, then those with published thresholds."""
    rules = [decision for decision in decisions if decision.strategy.is_rule_based]
    models = [decision for decision in decisions if not decision.strategy.is_rule_based]
    uniform_models = [model for model in models if not model.strategy.is_race_specific]
    standard_rules = [rule for rule in rules if rule.strategy is USPSTF_2021]
    denominator_mask = has_cancer if target_metric == "sensitivity" else ~has_cancer
    fitter = _MitigationFitter(grouping, fitting_mask, has_cancer, denominator_mask)

    mitigations: list[Mitigation] = []
    for decision in standard_rules + uniform_models:
        mitigations += fitter.fit_thresholds(decision)
    for rule, model in product(standard_rules, uniform_models):
        mitigations += fitter.fit_blend(rule, model)
    for model in uniform_models:
        measure = model.strategy.measure
        if measure in (PLCO, PLCO_NO_RACE, PLCO_UPDATE):
            description = f"{measure.format_value(ONTARIO_THRESHOLD)} for all, as in Ontario"
            eligible = model.apply_thresholds(ONTARIO_THRESHOLD)
            mitigations.append(Mitigation("uniform", model, description, eligible, is_fitted=False))
    for rule, model in product(rules, models):
        description = f"or {model.strategy.title}"
        eligible = np.maximum(rule.eligible, model.eligible)
        mitigations.append(Mitigation("blend", rule, description, eligible, is_fitted=False))
    kinds = get_args(MitigationKind)
    return sorted(
        mitigations, key=lambda mitigation: (not mitigation.is_fitted, kinds.index(mitigation.kind))
    )


@dataclass(frozen=True)
class _GroupTarget:
    group_index: int
    row_mask: BoolArray
    target_count: float
    """How many of them should be eligible."""
    shortfall: float


@dataclass(frozen=True)
class _MitigationFitter:
    """Equalizes the eligible fraction of `denominator_mask` between groups and their references."""

    grouping: Grouping
    fitting_mask: BoolArray
    has_cancer: BoolArray
    denominator_mask: BoolArray

    def fit_thresholds(self, base: StrategyDecision) -> Iterator[Mitigation]:
        """Yield one threshold for all, fitted to the worst group, then one for each group."""
        scores = base.scores
        format_value = base.strategy.measure.format_value
        names = list(map(format_group_name, self.grouping.group_names))
        threshold_by_group = {
            target.group_index: threshold
            for target in self._compute_targets(base, ~np.isnan(scores))
            if (threshold := _find_threshold(scores[target.row_mask], target.target_count))
            is not None
        }
        if not threshold_by_group:
            return
        worst_group, uniform_threshold = next(iter(threshold_by_group.items()))
        description = f"{format_value(uniform_threshold)} for all, fitted to {names[worst_group]}"
        yield Mitigation(
            "uniform", base, description, base.apply_thresholds(uniform_threshold), True
        )
        group_thresholds = base.thresholds.copy()
        for group, threshold in threshold_by_group.items():
            group_thresholds[self.grouping.group_indices == group] = threshold
        parts = [
            f"{names[group]}: {format_value(threshold)}"
            for group, threshold in threshold_by_group.items()
        ]
        description = "; ".join([*parts, f"others: {format_value(base.thresholds[0])}"])
        yield Mitigation(
            "group_specific", base, description, base.apply_thresholds(group_thresholds), True
        )

    def fit_blend(self, rule: StrategyDecision, model: StrategyDecision) -> Iterator[Mitigation]:
        """Yield "`rule` or `model`". It only adds people, so it can only correct a shortfall."""
        targets = self._compute_targets(rule, ~np.isnan(rule.eligible + model.measure_values))
        if not targets or (worst := targets[0]).shortfall <= 0:
            return
        threshold = _find_threshold(
            model.measure_values[worst.row_mask & (rule.eligible == 0)], worst.shortfall
        )
        if threshold is not None:
            description = (
                f"or {model.strategy.title} from {model.strategy.measure.format_value(threshold)}, "
                f"fitted to {format_group_name(self.grouping.group_names[worst.group_index])}"
            )
            yield Mitigation(
                "blend",
                rule,
                description,
                np.maximum(rule.eligible, model.apply_thresholds(threshold)),
                True,
            )

    def _compute_targets(self, base: StrategyDecision, known_mask: BoolArray) -> list[_GroupTarget]:
        """Return the targets of the groups that are large enough, largest shortfall first."""
        is_included = self.fitting_mask & known_mask
        is_too_small = [
            is_group_too_small(*sizes)
            for sizes in self.grouping.count_by_group(is_included, self.has_cancer)
        ]
        counts = self.grouping.count_by_group(
            is_included & self.denominator_mask, base.eligible == 1
        )
        targets = []
        for group, reference in self.grouping.reference_indices.items():
            if not (is_too_small[group] or is_too_small[reference]):
                target_count = counts[group].sum() * counts[reference, 1] / counts[reference].sum()
                row_mask = (
                    is_included & self.denominator_mask & (self.grouping.group_indices == group)
                )
                targets.append(
                    _GroupTarget(group, row_mask, target_count, target_count - counts[group, 1])
                )
        return sorted(targets, key=lambda target: -target.shortfall)


def _find_threshold(scores: FloatArray, target_count: float) -> float | None:
    """Return the threshold that the number of scores closest to `target_count` reaches."""
    sorted_scores = np.sort(scores[np.isfinite(scores)])
    # Three digits, so that the threshold as printed is exactly the one that is evaluated.
    with np.errstate(divide="ignore"):
        scale = 10 ** (2 - np.floor(np.log10(sorted_scores)).clip(-12, 2))
    candidates = np.unique(np.floor(sorted_scores * scale) / scale)
    selected_counts = len(sorted_scores) - np.searchsorted(sorted_scores, candidates)
    return (
        float(candidates[np.abs(selected_counts - target_count).argmin()])
        if len(sorted_scores)
        else None
    )
