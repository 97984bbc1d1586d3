"""The Bland-Altman plot of segmented volumes."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from napari_lungai.stats.segmentation.overlap import OverlapMetrics
from napari_lungai.stats.segmentation.summary import GroupMetrics, compute_volume_differences


def plot_bland_altman(overlaps: Sequence[OverlapMetrics], overall: GroupMetrics) -> Figure:
    """Plot volume differences against mean volumes, in per cent because they grow with volume."""
    figure = Figure(figsize=(6.4, 4.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    mean_volumes_mm3 = [(overlap.volume_mm3 + overlap.reference_mm3) / 2 for overlap in overlaps]
    differences_percent = compute_volume_differences(overlaps)["percent"]
    axes.scatter(mean_volumes_mm3, differences_percent, s=12, alpha=0.7, lw=0)
    for name, line_style in (("upper_limit", "--"), ("bias", "-"), ("lower_limit", "--")):
        estimate = overall.estimates[f"{name}_percent"]
        if estimate.value is not None:
            label = f"{name.replace('_', ' ')} {estimate.to_text(0)}"
            axes.axhline(estimate.value, color="black", ls=line_style, lw=1, label=label)
        if estimate.interval:
            low, high = estimate.interval
            axes.axhspan(low, high, color="black", alpha=0.08, lw=0)
    axes.set(
        xscale="log",
        xlabel="Mean of the two volumes (mm³)",
        ylabel="Mask minus reference (% of their mean)",
        title=f"{overall.nodule_count - overall.missed_count} nodules",
    )
    axes.legend(fontsize="small")
    return figure
