"""The guidelines' inputs that need no typing: from the settings, the last reading and a table."""

from pathlib import Path
from typing import Any, NamedTuple

from napari_lungai.clinical.patient import Patient
from napari_lungai.core.errors import Refusal
from napari_lungai.core.scan import ScanHeader
from napari_lungai.io.screening.patient_table import PatientRecord, read_patient_table
from napari_lungai.io.user_settings import read_user_settings
from napari_lungai.review.events import FieldChanges, PriorRemoved, ReviewSigned
from napari_lungai.review.features.follow_up import OlderPriorRemoved
from napari_lungai.review.features.report_content import DefaultsSet
from napari_lungai.review.review import Review
from napari_lungai.review.state import ReviewState

_DAYS_PER_YEAR = 365.25
_RECENT_CANCER_YEARS = 5
_ACCRUING_FIELD_BY_SMOKING = {"current": "years_smoked", "former": "years_quit"}


def apply_default_inputs(review: Review) -> list[str]:
    """Store the defaults of an unsigned review, and return the problems with the patient table.

    The table takes precedence over the prior's review, and that over the settings.
    """
    if review.state.signed_at:
        return []
    settings = read_user_settings()
    prior_patient, prior_exam = _read_prior_inputs(review)
    record = _look_up_patient(settings.patient_table, review.scan.header)
    history = prior_patient | record.fields

    def build_event() -> DefaultsSet | None:
        content = review.state.report_content
        stored = DefaultsSet(
            patient=dict(content.default_patient_fields), exam=dict(content.default_exam_fields)
        )
        # An addendum keeps the inputs that were signed, whatever the settings are by now.
        if any(isinstance(payload, ReviewSigned) for payload in review.state.active_payloads):
            signed_fields = stored.patient
            if _is_prior_removed_since_signing(review.state):  # it may be another patient's
                signed_fields = _drop_unknown({"setting": signed_fields.get("setting")})
            event = DefaultsSet(patient=history | signed_fields, exam=stored.exam)
        else:
            event = DefaultsSet(
                patient=_drop_unknown({"setting": settings.indication}) | history,
                exam=_drop_unknown({"guideline": settings.guideline}) | prior_exam,
            )
        return None if review.state.signed_at or event == stored else event

    review.apply_edit(build_event)
    return record.problems


def _is_prior_removed_since_signing(state: ReviewState) -> bool:
    for payload in reversed(state.active_payloads):
        if isinstance(payload, PriorRemoved | OlderPriorRemoved | ReviewSigned):
            return not isinstance(payload, ReviewSigned)
    return False


def _look_up_patient(table_path: Path | None, header: ScanHeader) -> PatientRecord:
    if table_path is None or header.patient_id is None:
        return PatientRecord({}, [])
    try:
        record = read_patient_table(table_path).find_record(header.patient_id)
    except (Refusal, OSError) as error:  # the other defaults still apply
        return PatientRecord({}, [str(error)])
    if record is None:
        return PatientRecord({}, [f"{table_path.name} has no row with this patient's ID."])
    if header.sex and record.fields.get("sex", header.sex) != header.sex:
        problem = f"{table_path.name} gives this patient ID another sex, so its row was not used."
        return PatientRecord({}, [problem])
    return record


class _PriorReading(NamedTuple):
    """The reader's review of a prior scan, and the prior's age at the later scan."""

    state: ReviewState
    elapsed_years: float

    @property
    def patient_fields(self) -> FieldChanges:
        defaults = self.state.report_content.default_patient_fields
        return _drop_unknown({**defaults, **self.state.patient_fields})


def _find_prior_reading(review: Review, state: ReviewState) -> _PriorReading | None:
    """Return the reading of the reference prior of `state`, or else of its newest read prior."""
    if state.prior is None:
        return None
    reference_days = state.exam_fields.get("days_since_prior") or state.prior.interval_days
    older_priors = state.follow_up.older_priors.values()
    older_days = sorted((prior.interval_days or 0, prior.fingerprint) for prior in older_priors)
    for days, fingerprint in [(reference_days or 0, state.prior.fingerprint), *older_days]:
        with review.store.open_scan_log(fingerprint) as log:
            prior_state = ReviewState(log.read_events_after(0))
        if prior_state.has_decisions:
            return _PriorReading(prior_state, days / _DAYS_PER_YEAR)
    return None


def _is_cancer_still_recent(review: Review, reading: _PriorReading) -> bool:
    """Return whether at most 5 years have passed since the reading that first had the cancer."""
    elapsed_years = reading.elapsed_years
    while elapsed_years <= _RECENT_CANCER_YEARS and "cancer" not in reading.state.patient_fields:
        earlier = _find_prior_reading(review, reading.state)
        if not earlier or earlier.elapsed_years <= 0:
            break
        if earlier.patient_fields.get("cancer") != "within_5_years":
            break
        reading = earlier
        elapsed_years += earlier.elapsed_years
    return elapsed_years <= _RECENT_CANCER_YEARS


def _read_prior_inputs(review: Review) -> tuple[FieldChanges, FieldChanges]:
    """Return the patient fields and the guideline of the reader's review of a prior."""
    reading = _find_prior_reading(review, review.state)
    if reading is None:
        return {}, {}
    state, elapsed_years = reading
    patient = reading.patient_fields
    guideline = {**state.report_content.default_exam_fields, **state.exam_fields}.get("guideline")
    for name in ("age", _ACCRUING_FIELD_BY_SMOKING.get(patient.get("smoking", ""))):
        if name and name in patient:
            _, upper_limit = Patient.model_fields[name].metadata
            patient[name] = min(round(patient[name] + elapsed_years, 1), upper_limit.le)
    if patient.get("cancer") == "within_5_years" and not _is_cancer_still_recent(review, reading):
        patient["cancer"] = "over_5_years_ago"
    return patient, _drop_unknown({"guideline": guideline})


def _drop_unknown(fields: dict[str, Any]) -> FieldChanges:
    return {name: value for name, value in fields.items() if value is not None}
