"""A segmentation evaluation as plain text."""

from collections.abc import Iterator
from itertools import groupby

from napari_lungai.evaluation.segmentation import SegmentationEvaluation
from napari_lungai.stats.clustered import BootstrapEstimate

_TITLE_AND_DIGITS_BY_METRIC = {
    "dice": ("Dice", 3),
    "precision": ("precision", 3),
    "recall": ("recall", 3),
    "assd_mm": ("mean surface distance, mm", 2),
    "hd95_mm": ("95 % Hausdorff distance, mm", 2),
    "volume_error_percent": ("mean volume error, %", 1),
    "median_volume_error_percent": ("median volume error, %", 1),
    "bias_percent": ("volume bias, %", 1),
    "lower_limit_percent": ("lower limit of agreement, %", 1),
    "upper_limit_percent": ("upper limit of agreement, %", 1),
    "bias_mm3": ("volume bias, mm3", 0),
    "lower_limit_mm3": ("lower limit of agreement, mm3", 0),
    "upper_limit_mm3": ("upper limit of agreement, mm3", 0),
}


def format_segmentation_evaluation(evaluation: SegmentationEvaluation) -> str:
    """Format the unscored files, each system's metrics by nodule group, and the paired tests."""
    paragraphs = [
        *_format_unscored_files(evaluation),
        *_format_metrics(evaluation),
        *_format_paired_tests(evaluation),
    ]
    return "\n\n".join(paragraphs)


def _format_unscored_files(evaluation: SegmentationEvaluation) -> Iterator[str]:
    names_by_reason = {
        "being only in the masks": evaluation.files_only_in_masks,
        "being only in the reference": evaluation.files_only_in_reference,
        "the reference having no nodule there": evaluation.empty_reference_files,
    }
    for reason, names in names_by_reason.items():
        if names:
            yield f"Not scored, {reason}: {len(names)} files, such as {names[0]}."


def _format_metrics(evaluation: SegmentationEvaluation) -> Iterator[str]:
    for system, groups in evaluation.metrics.items():
        for group_name, group in groups.items():
            counts = f"{group.nodule_count} nodules in {group.scan_count} scans"
            lines = [f"{system}, {group_name}: {counts}, {group.missed_count} missed"]
            for metric_name, estimate in group.estimates.items():
                lines.append(_format_metric_line(metric_name, estimate))
            yield "\n".join(lines)


def _format_paired_tests(evaluation: SegmentationEvaluation) -> Iterator[str]:
    first_system = next(iter(evaluation.overlaps_by_system))
    comparisons = groupby(evaluation.paired_tests, lambda test: (test.group, test.other_system))
    for (group_name, other_system), tests in comparisons:
        lines = [f"{first_system} less {other_system}, {group_name}"]
        for test in tests:
            difference = _format_metric_line(test.metric_name, test.difference)
            lines.append(
                f"{difference:<60} p = {test.p_value:.2g}, Holm's p = {test.holm_p_value:.2g}"
            )
        yield "\n".join(lines)


def _format_metric_line(metric_name: str, estimate: BootstrapEstimate) -> str:
    title, digits = _TITLE_AND_DIGITS_BY_METRIC[metric_name]
    return f"  {title:<31}{estimate.to_text(digits)}"
