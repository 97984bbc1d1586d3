"""The recommendation for a lesion over 30 mm, to which no nodule pathway applies."""

from napari_lungai.clinical.fields import format_field_value
from napari_lungai.clinical.growth import GROWTH_THRESHOLD_MM, compute_diameter_change_mm
from napari_lungai.clinical.nodule import MAX_NODULE_DIAMETER_MM, Nodule, NoduleHistory
from napari_lungai.clinical.recommendation import Recommendation

MASS_STEP = "mass_work_up"
MASS_TEXT = "Lung mass. PET/CT and tissue sampling are recommended"


def requires_mass_work_up(nodule: Nodule) -> bool:
    """Return whether `nodule` is a parenchymal mass that is not known to be benign."""
    return nodule.is_mass and nodule.is_parenchymal and not nodule.benign


def build_mass_recommendation(
    guideline_name: str, nodule: Nodule, history: NoduleHistory | None
) -> Recommendation:
    """Return the work-up recommendation, without PET/CT if its result is already entered."""
    earlier = history.prior_nodule if history else None
    subject = "Lung mass"
    if (
        earlier
        and compute_diameter_change_mm(earlier.mean_diameter_mm, nodule.mean_diameter_mm)
        > GROWTH_THRESHOLD_MM
    ):
        subject = "Enlarging lung mass"
    rule = (
        f"{format_field_value(nodule.type)}, {nodule.max_diameter_mm:g} mm "
        f"(over {MAX_NODULE_DIAMETER_MM:g}), so nodule follow-up does not apply"
    )
    if nodule.uptake is None:
        text = f"{subject}. PET/CT and tissue sampling are recommended"
    else:
        text = f"{subject} with {nodule.uptake} PET uptake. Tissue sampling is recommended"
    return Recommendation(guideline_name, MASS_STEP, text, rule)
