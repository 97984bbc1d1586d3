"""Segmentation metrics by nodule size and type, and paired tests between systems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import FloatArray
from napari_lungai.stats.clustered import BootstrapEstimate, ClusteredSample
from napari_lungai.stats.detection.subgroups import MAX_SUBGROUP_COUNT
from napari_lungai.stats.segmentation.overlap import OverlapMetrics

SIZE_GROUP_LOWER_BOUNDS_MM = {
    "under 3 mm": 0,
    "3 to under 6 mm": 3,
    "6 to under 10 mm": 6,
    "10 mm and over": 10,
}
AVERAGED_METRICS = ("dice", "precision", "recall", "assd_mm", "hd95_mm")
TESTED_METRICS = ("dice", "assd_mm", "hd95_mm", "volume_error_percent")


@dataclass(frozen=True)
class ReferenceNodules:
    """The reference's nodules. Every system has one `OverlapMetrics` for each, in this order."""

    scan_names: Sequence[str]
    diameters_mm: Sequence[float]
    nodule_types: Sequence[str] = ()

    def build_group_masks(self) -> dict[str, NDArray[np.bool_]]:
        """Return a row mask for "all" and for each size and type that occurs."""
        size_indices = np.digitize(self.diameters_mm, list(SIZE_GROUP_LOWER_BOUNDS_MM.values())) - 1
        groups = {"all": size_indices >= 0} | {
            name: size_indices == index for index, name in enumerate(SIZE_GROUP_LOWER_BOUNDS_MM)
        }
        types = sorted(set(self.nodule_types) - {""})
        if len(types) > MAX_SUBGROUP_COUNT:
            raise Refusal(
                f"There are {len(types)} types; group them into {MAX_SUBGROUP_COUNT} or fewer."
            )
        groups |= {f"type {name}": np.array(self.nodule_types) == name for name in types}
        return {name: row_mask for name, row_mask in groups.items() if row_mask.any()}

    def cluster_by_scan(self, values: FloatArray, row_mask: NDArray[np.bool_]) -> ClusteredSample:
        return ClusteredSample(values[row_mask], np.array(self.scan_names)[row_mask])


@dataclass(frozen=True)
class GroupMetrics:
    """One system's results on a group of nodules. `estimates` is keyed by metric name."""

    nodule_count: int
    scan_count: int
    missed_count: int
    estimates: dict[str, BootstrapEstimate]

    def to_json(self) -> dict[str, object]:
        return {
            "nodules": self.nodule_count,
            "scans": self.scan_count,
            "missed": self.missed_count,
            "figures": {name: estimate.to_json() for name, estimate in self.estimates.items()},
        }


@dataclass(frozen=True)
class PairedTest:
    """The mean of the first system's metric minus another system's, in one nodule group."""

    other_system: str
    group: str
    metric_name: str
    difference: BootstrapEstimate
    p_value: float
    holm_p_value: float

    def to_json(self) -> dict[str, object]:
        return {
            "versus": self.other_system,
            "group": self.group,
            "figure": self.metric_name,
            "difference": self.difference.to_json(),
            "p": self.p_value,
            "holm_p": self.holm_p_value,
        }


def summarize_overlaps(
    nodules: ReferenceNodules, overlaps: Sequence[OverlapMetrics]
) -> dict[str, GroupMetrics]:
    """Estimate each metric in each nodule group, with intervals from a bootstrap of scans."""
    values = {
        name: _get_metric_values(overlaps, name)
        for name in (*AVERAGED_METRICS, "volume_error_percent")
    }
    differences = compute_volume_differences(overlaps)
    summary = {}
    for group, row_mask in nodules.build_group_masks().items():
        estimates = {
            name: nodules.cluster_by_scan(values[name], row_mask).estimate_mean()
            for name in AVERAGED_METRICS
        }
        errors = nodules.cluster_by_scan(values["volume_error_percent"], row_mask)
        estimates["median_volume_error_percent"] = errors.estimate_median()
        for unit, difference in differences.items():
            clustered = nodules.cluster_by_scan(difference, row_mask)
            estimates[f"bias_{unit}"] = clustered.estimate_mean()
            limits = clustered.estimate_limits_of_agreement()
            estimates[f"lower_limit_{unit}"], estimates[f"upper_limit_{unit}"] = limits
        scan_names = set(np.array(nodules.scan_names)[row_mask])
        is_missed = values["dice"][row_mask] == 0
        summary[group] = GroupMetrics(
            int(row_mask.sum()), len(scan_names), int(is_missed.sum()), estimates
        )
    return summary


def run_paired_tests(
    nodules: ReferenceNodules,
    first: Sequence[OverlapMetrics],
    others: Mapping[str, Sequence[OverlapMetrics]],
) -> list[PairedTest]:
    """Test `first` against `others`, with Holm's correction over systems and metrics by group."""
    if not others:
        return []
    from statsmodels.stats.multitest import multipletests

    differences = {
        (system, metric_name): _get_metric_values(first, metric_name)
        - _get_metric_values(other, metric_name)
        for system, other in others.items()
        for metric_name in TESTED_METRICS
    }
    tests: list[PairedTest] = []
    for group, row_mask in nodules.build_group_masks().items():
        samples = [
            nodules.cluster_by_scan(difference, row_mask) for difference in differences.values()
        ]
        p_values = [difference.compute_permutation_p_value() for difference in samples]
        holm_p_values = multipletests(p_values, method="holm")[1].tolist()
        tests += [
            PairedTest(system, group, metric_name, difference.estimate_mean(), p, holm_p)
            for (system, metric_name), difference, p, holm_p in zip(
                differences, samples, p_values, holm_p_values, strict=True
            )
        ]
    return tests


def _get_metric_values(overlaps: Sequence[OverlapMetrics], name: str) -> FloatArray:
    return np.array([getattr(overlap, name) for overlap in overlaps], dtype=float)


def compute_volume_differences(overlaps: Sequence[OverlapMetrics]) -> dict[str, FloatArray]:
    """Return mask minus reference in "mm3" and in "percent" of their mean; NaN for a miss."""
    volumes = _get_metric_values(overlaps, "volume_mm3")
    references = _get_metric_values(overlaps, "reference_mm3")
    difference = np.where(volumes > 0, volumes - references, np.nan)
    return {"mm3": difference, "percent": 200 * difference / (volumes + references)}
