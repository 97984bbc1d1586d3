"""The whole analysis of a reader study. docs/reader-statistics.md describes its fields."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, get_args

import numpy as np

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import BoolArray
from napari_lungai.core.tables.ratings import CadMarkOutcome, RatingDataset
from napari_lungai.stats.mrmc import reader_metrics, sample_size
from napari_lungai.stats.mrmc.obuchowski_rockette import (
    JackknifeValues,
    MrmcEstimate,
    compute_variance_components,
    estimate_reader_mean,
    estimate_single_reader,
)
from napari_lungai.stats.mrmc.rating_arrays import RatingArrays, is_positive_rating
from napari_lungai.stats.mrmc.reader_agreement import iter_agreement_rows, iter_dice_rows
from napari_lungai.stats.mrmc.reader_metrics import ReaderMetric

PLANNED_READER_COUNTS = (3, 4, 5, 6, 8, 10, 15, 20)
PLANNED_EFFECT_SIZES = (0.03, 0.05, 0.1)
MAX_NAMES_PER_WARNING = 6


@dataclass(frozen=True, eq=False)
class MrmcAnalysis:
    """The results of a reader study, with the rating arrays that its plots need."""

    results: dict[str, Any]
    """Ready for JSON, with None for whatever the data do not define."""
    reader_arrays: RatingArrays
    model_arrays: RatingArrays | None


def analyze_ratings(
    dataset: RatingDataset, threshold: float | None = None, effect_size: float | None = None
) -> MrmcAnalysis:
    """Compute every statistic that `dataset` allows, from all finished readings.

    A rating is positive from `threshold` up; without one, every mark is. The next study is sized
    for a difference of `effect_size` in the figure of merit, or else for `PLANNED_EFFECT_SIZES`.
    Missing readings are reported in the warnings.
    """
    arrays = RatingArrays(dataset)
    has_localization = dataset.marks is not None
    if not arrays.is_read.any():
        raise Refusal("No reading is finished or rated; analyse the study when some are.")
    metrics = [
        *reader_metrics.iter_area_metrics(arrays, has_localization),
        *reader_metrics.iter_operating_point_metrics(arrays, has_localization, threshold),
        reader_metrics.compute_reading_time(arrays),
        *reader_metrics.iter_cad_acceptance_metrics(arrays),
    ]
    model_arrays = None
    model_hits = None
    model_metrics = {}
    if dataset.model_marks is not None:
        model_arrays = RatingArrays.from_model_marks(dataset)
        model_metrics = {
            metric.key: metric
            for metric in reader_metrics.iter_area_metrics(model_arrays, has_localization)
        }
        if has_localization:
            shown_arrays = RatingArrays.from_model_marks(dataset, shown_only=True)
            model_metrics |= {
                metric.key: metric
                for metric in reader_metrics.iter_operating_point_metrics(
                    shown_arrays, has_localization, None
                )
            }
            model_hits = is_positive_rating(shown_arrays.lesion_ratings[0, 0], None)
            for verb, lesion_mask in (("marked", model_hits), ("missed", ~model_hits)):
                key = f"sensitivity_{verb}"
                name = f"Sensitivity where the model {verb}"
                metrics.append(
                    reader_metrics.compute_lesion_sensitivity(
                        arrays, threshold, key, name, lesion_mask
                    )
                )

    primary_metric = metrics[0]
    summaries = {
        metric.key: _summarize_metric(dataset, metric, model_metrics.get(metric.key))
        for metric in metrics
        if metric is primary_metric or np.isfinite(metric.jackknife.values).any()
    }
    test = summaries[primary_metric.key]["random_readers_random_cases"]
    results = {
        "figure_of_merit": primary_metric.name,
        **(test or dict.fromkeys(("f", "ndf", "ddf", "p"))),
        "arms": dataset.arms,
        "readers": dataset.readers,
        "fom": primary_metric.jackknife.values,
        "fom_mean": [arm["value"] for arm in summaries[primary_metric.key]["arms"]],
        "normal_cases": (~arrays.is_diseased).sum(),
        "diseased_cases": arrays.is_diseased.sum(),
        "lesions": len(dataset.lesions),
        "complete": arrays.is_read.all(),
        "cases_read": arrays.is_read.sum(-1),
        "warnings": [
            *_iter_missing_data_warnings(arrays),
            *_iter_comparison_warnings(arrays, primary_metric, test),
        ],
        "notes": [*dataset.notes, *_iter_notes(arrays)],
        "threshold": threshold,
        "measures": summaries,
        "verdicts": list(_count_cad_verdicts(dataset)),
        "agreement": list(iter_agreement_rows(arrays, threshold, model_hits)),
        "dice": list(iter_dice_rows(arrays)),
        "next_study": _plan_sample_sizes(primary_metric, effect_size)
        if test and np.isfinite(test["p"])
        else None,
    }
    return MrmcAnalysis(_to_json_value(results), arrays, model_arrays)


def _find_usable_cells(metric: ReaderMetric) -> BoolArray:
    return np.asarray(np.isfinite(metric.jackknife.leave_one_out).all(-1))


def _select_comparable_cells(metric: ReaderMetric) -> tuple[list[int], list[int], JackknifeValues]:
    """Select the arms in which two readers have `metric`, and the readers who have it in all."""
    usable = _find_usable_cells(metric)
    arms = np.flatnonzero(usable.sum(1) >= min(2, usable.shape[1])).tolist()
    readers = np.flatnonzero(usable[arms].all(0)).tolist() if len(arms) > 1 else []
    return arms, readers, metric.jackknife[arms][:, readers]


def _summarize_metric(
    dataset: RatingDataset, metric: ReaderMetric, model_metric: ReaderMetric | None
) -> dict[str, Any]:
    """Return one entry of the results' `measures`."""
    jackknife = metric.jackknife
    is_defined = np.isfinite(metric.jackknife.values)
    arms, readers, compared = _select_comparable_cells(metric)
    # An arm's mean is over the readers in the test, so that the means give the tested difference.
    readers_by_arm = [
        readers if len(readers) > 1 and arm in arms else np.flatnonzero(is_defined[arm]).tolist()
        for arm in range(len(dataset.arms))
    ]

    def serialize_value(estimate: MrmcEstimate) -> dict[str, Any]:
        return {**estimate.to_json(), "interval": np.clip(estimate.interval, 0, metric.upper_bound)}

    def serialize_difference(estimate: MrmcEstimate) -> dict[str, Any]:
        return {**estimate.to_json(), "p": estimate.p_value}

    result: dict[str, Any] = {
        "name": metric.name,
        "unit": metric.unit,
        "readers": [
            [
                {**serialize_value(estimate_single_reader(jackknife[arm, reader])), "n": int(count)}
                for reader, count in enumerate(counts)
            ]
            for arm, counts in enumerate(metric.sample_counts)
        ],
        "arms": [
            {
                **serialize_value(estimate_reader_mean(jackknife[arm, arm_readers])),
                "readers": len(arm_readers),
            }
            for arm, arm_readers in enumerate(readers_by_arm)
        ],
        "differences": [],
        "random_readers_random_cases": None,
        "fixed_readers": None,
        "fixed_cases": None,
        "components": None,
        "model": None,
    }
    if readers:
        components = compute_variance_components(compared)
        result |= {
            "components": components.to_json(),
            "fixed_readers": components.compute_fixed_readers_test(),
        }
        if len(readers) > 1:
            result["random_readers_random_cases"] = (
                components.compute_random_readers_random_cases_test()
            )
            result["fixed_cases"] = components.compute_fixed_cases_test()
            means = zip((dataset.arms[arm] for arm in arms), compared.values.mean(1), strict=True)
            result["differences"] = [
                {
                    "arm": later,
                    "minus": earlier,
                    **serialize_difference(
                        components.estimate_difference(later_mean - earlier_mean)
                    ),
                }
                for (earlier, earlier_mean), (later, later_mean) in combinations(means, 2)
            ]
    if model_metric:
        model_jackknife = model_metric.jackknife[0, 0]
        differences = (
            estimate_reader_mean(jackknife[arm, arm_readers] - model_jackknife)
            for arm, arm_readers in enumerate(readers_by_arm)
        )
        result["model"] = {
            **serialize_value(estimate_single_reader(model_jackknife)),
            "n": int(model_metric.sample_counts[0, 0]),
            "readers_minus_model": list(map(serialize_difference, differences)),
        }
    return result


def _iter_missing_data_warnings(arrays: RatingArrays) -> Iterator[str]:
    dataset = arrays.dataset
    counts = arrays.is_read.sum(-1)
    if not arrays.is_read.all():
        missing_readings = [
            f"{len(dataset.cases) - counts[arm, reader]:,} by '{dataset.readers[reader]}' "
            f"in arm '{dataset.arms[arm]}'"
            for arm, reader in np.argwhere(counts < len(dataset.cases))
        ]
        yield (
            f"The study is unfinished or unbalanced, with {(~arrays.is_read).sum():,} of "
            f"{arrays.is_read.size:,} readings missing ({format_name_list(missing_readings)}). "
            "Each figure rests on the cases that its reader finished in that arm, so not all are "
            "on the same cases."
        )
    if dataset.marks and dataset.lesions and all(mark.lesion is None for mark in dataset.marks):
        yield "Not one mark is on a lesion; check that the true marks are not missing."
    if unrated := (arrays.is_read & np.isnan(arrays.case_ratings)).sum():
        yield f"The ROC figures lack {unrated:,} of the finished readings, which rate no case."


def _iter_comparison_warnings(
    arrays: RatingArrays, primary_metric: ReaderMetric, test: dict[str, float] | None
) -> Iterator[str]:
    """Yield what the test of the arms leaves out, or why there is no test."""
    dataset = arrays.dataset
    required_cases = f"{reader_metrics.MIN_CASES_PER_CLASS} diseased"
    if reader_metrics.has_enough_normal_cases(arrays) or dataset.marks is None:
        required_cases += f" and {reader_metrics.MIN_CASES_PER_CLASS} normal"
    if len(dataset.arms) < 2:
        yield "There is one arm, so no arms are compared."
    elif len(dataset.readers) < 2:
        yield "There is one reader, so the arms are compared only for that reader (readers fixed)."
    elif test is None:
        yield (
            f"The arms are not compared by {primary_metric.name}: that takes 2 readers who have "
            f"each finished {required_cases} cases in all the arms to compare."
        )
    else:
        arms, readers, _ = _select_comparable_cells(primary_metric)
        omitted = [f"arm '{name}'" for index, name in enumerate(dataset.arms) if index not in arms]
        omitted += [
            f"reader '{name}'" for index, name in enumerate(dataset.readers) if index not in readers
        ]
        if omitted:
            yield (
                f"The comparison of the arms leaves out {format_name_list(omitted)}: it takes the "
                f"same 2 or more readers in each arm, each with {required_cases} cases finished "
                "there."
            )
        if np.isnan(test["p"]):
            yield "There is no p-value: the difference between the arms does not vary at all."


def _iter_notes(arrays: RatingArrays) -> Iterator[str]:
    if arrays.dataset.marks is not None and not reader_metrics.has_enough_normal_cases(arrays):
        yield (
            f"With fewer than {reader_metrics.MIN_CASES_PER_CLASS} normal cases, the figure of "
            "merit is wAFROC1, which counts false marks on diseased cases too."
        )
    if arrays.is_rated_by_marks:
        yield "For ROC, a case is rated by its highest mark."


def format_name_list(names: Sequence[str]) -> str:
    """Join the first `MAX_NAMES_PER_WARNING` names, and count the rest."""
    text = ", ".join(names[:MAX_NAMES_PER_WARNING])
    if len(names) > MAX_NAMES_PER_WARNING:
        text += f" and {len(names) - MAX_NAMES_PER_WARNING:,} more"
    return text


def _count_cad_verdicts(dataset: RatingDataset) -> Iterator[dict[str, Any]]:
    counts = Counter(
        (row.arm, row.reader, row.is_on_lesion, row.outcome) for row in dataset.cad_mark_verdicts
    )
    for arm in dataset.arms:
        for reader in dataset.readers:
            true_marks, false_marks = (
                {
                    outcome: counts[arm, reader, on_lesion, outcome]
                    for outcome in get_args(CadMarkOutcome)
                }
                for on_lesion in (True, False)
            )
            if any(true_marks.values()) or any(false_marks.values()):
                yield {
                    "arm": arm,
                    "reader": reader,
                    "true_marks": true_marks,
                    "false_marks": false_marks,
                }


def _plan_sample_sizes(primary_metric: ReaderMetric, effect_size: float | None) -> dict[str, Any]:
    arms, readers, compared = _select_comparable_cells(primary_metric)
    pilot = compute_variance_components(compared)
    pilot_case_count = float(primary_metric.sample_counts[arms][:, readers].mean())
    observed_effects = [float(np.ptp(compared.values.mean(1)))] if len(arms) == 2 else []
    return {
        "alpha": sample_size.ALPHA,
        "power": sample_size.TARGET_POWER,
        "readers": PLANNED_READER_COUNTS,
        "reader_by_arm_variance": sample_size.compute_reader_by_arm_variance(pilot),
        "plans": [
            {
                "effect": effect,
                "observed": effect in observed_effects,
                "cases": [
                    sample_size.find_required_case_count(
                        pilot, pilot_case_count, effect, reader_count
                    )
                    for reader_count in PLANNED_READER_COUNTS
                ],
            }
            for effect in (
                [effect_size] if effect_size else sorted({*PLANNED_EFFECT_SIZES, *observed_effects})
            )
        ],
    }


def _to_json_value(value: Any) -> Any:
    """Convert arrays to lists, and a number or an `interval` that is not finite to None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        converted = {key: _to_json_value(item) for key, item in value.items()}
        if None in (converted.get("interval") or ()):
            converted["interval"] = None
        return converted
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
