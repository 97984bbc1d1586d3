"""Nodules and patients for the guideline tests."""

from math import pi

from napari_lungai.clinical.assessment import assess_guidelines
from napari_lungai.clinical.nodule import Exam, Nodule, NoduleHistory
from napari_lungai.clinical.patient import Patient

SCREENING_PATIENT = Patient(setting="screening")
INCIDENTAL_PATIENT = Patient(setting="incidental", age=60, cancer="none", immunosuppressed=False)
LOW_RISK_PATIENT = INCIDENTAL_PATIENT.replace_fields(risk="low")
SMOKER_PATIENT = INCIDENTAL_PATIENT.replace_fields(
    sex="male", smoking="current", relatives_with_lung_cancer=0, emphysema=False, risk="high"
)


def make_nodule(diameter_mm=8.0, nodule_type="solid", **fields):
    """Return a sphere; `nodule_type` may also be "juxtapleural"."""
    if nodule_type == "juxtapleural":
        return make_nodule(diameter_mm, form="juxtapleural", **fields)
    defaults = dict.fromkeys(("long_axis_mm", "short_axis_mm", "mean_diameter_mm"), diameter_mm)
    defaults |= {"volume_mm3": pi / 6 * diameter_mm**3, "mean_hu": 0, "mass_mg": 1}
    defaults |= {"core_mm": 0, "core_mm3": 0}
    return Nodule(type=nodule_type, **defaults | fields)


def assess_nodules(nodules, patient=SCREENING_PATIENT, histories=(), **exam):
    """Assess `nodules`, labelled from 1, on a scan with 1 mm slices."""
    return assess_guidelines(
        dict(enumerate(nodules, 1)), dict(enumerate(histories, 1)), patient, Exam(**exam), 1.0
    )


def assess_follow_up(current, earlier, days=365, patient=SCREENING_PATIENT, category=None, **exam):
    """Return the scan's recommendations by guideline for one nodule and its prior."""
    return assess_nodules([current], patient, [NoduleHistory(earlier, days, category)], **exam).scan
