"""Simulated reader studies. They test the statistics, and say nothing of real readers."""

from itertools import product

import numpy as np

from napari_lungai.core.tables.ratings import (
    CadMarkVerdict,
    CaseReading,
    QuestionAnswer,
    RatedCadMark,
    RatedMark,
    RatingDataset,
    ReaderOverlap,
    TruthLesion,
)
from napari_lungai.stats.figures_of_merit import compute_auc
from napari_lungai.stats.mrmc.obuchowski_rockette import (
    JackknifeValues,
    compute_variance_components,
)

# Roe and Metz, Academic Radiology 4 (1997), for a separation of 1.5: high or low correlation of
# the data, then high or low variance of readers. The variances are of: reader, arm by reader,
# case, arm by case, reader by case, and error.
ROE_METZ_VARIANCES = {
    "HL": (0.0055, 0.0055, 0.3, 0.3, 0.2, 0.2),
    "LL": (0.0055, 0.0055, 0.1, 0.1, 0.2, 0.6),
    "HH": (0.03, 0.03, 0.3, 0.3, 0.2, 0.2),
    "LH": (0.03, 0.03, 0.1, 0.1, 0.2, 0.6),
}
SEPARATION = 1.5


def simulate_null_ratings(rng, structure, reader_count, case_count):
    """Simulate ratings of shape (normal or diseased, 2 equal arms, readers, `case_count`)."""
    r = reader_count
    k = case_count
    shapes = (1, r, 1), (2, r, 1), (1, 1, k), (2, 1, k), (1, r, k), (2, r, k)
    effects = zip(ROE_METZ_VARIANCES[structure], shapes, strict=True)
    ratings = sum(rng.normal(0, variance**0.5, (2, *shape)) for variance, shape in effects)
    ratings[1] += SEPARATION
    return ratings


def estimate_type_i_error(structure, reader_count, case_count, trial_count, missing_fraction=0.0):
    """Return the fraction of null studies with p < 0.05, with readings missing at random."""
    rng = np.random.default_rng([*structure.encode(), reader_count, case_count])
    rejected_count = 0
    for _ in range(trial_count):
        ratings = simulate_null_ratings(rng, structure, reader_count, case_count)
        is_read = rng.random(ratings.shape) >= missing_fraction
        jackknife = JackknifeValues(
            np.empty((2, reader_count)), np.empty((2, reader_count, 2 * case_count))
        )
        for cell in np.ndindex(2, reader_count):
            auc = compute_auc(*(ratings[kind][cell][is_read[kind][cell]] for kind in (0, 1)))
            jackknife.values[cell] = jackknife.leave_one_out[cell] = auc.value
            jackknife.leave_one_out[cell][is_read[:, *cell].ravel()] = (
                auc.compute_jackknife_values()
            )
        rejected_count += (
            compute_variance_components(jackknife).compute_random_readers_random_cases_test()["p"]
            < 0.05
        )
    return rejected_count / trial_count


def simulate_aided_study(reader_count=4, case_count=40, arms=("unaided", "aided")):
    """Simulate every kind of row. Every other case has 1 or 2 lesions; the last arm is aided."""
    rng = np.random.default_rng(0)
    readers = [f"reader {n + 1}" for n in range(reader_count)]
    scans = [f"scan {n + 1}" for n in range(case_count)]
    lesions, readings, marks, model_marks, verdicts, answers, overlaps = ([] for _ in range(7))
    for case_index, case in enumerate(scans):
        drawn_count = rng.integers(1, 3)
        count = drawn_count if case_index % 2 else 0
        conspicuity = {f"nodule {n}": rng.normal(1) for n in range(count)}
        lesions += (TruthLesion(case, name) for name in conspicuity)
        scores = [(name, value + rng.normal(0.5)) for name, value in conspicuity.items()]
        scores += ((None, rng.normal()) for _ in range(rng.poisson(2)))
        model_marks += (RatedCadMark(case, name, score, score > 0.5) for name, score in scores)
        for arm, reader in product(arms, readers):
            reading = (arm, reader, case)
            aided = arm == arms[-1]
            perceived = [
                (name, value + rng.normal(0.5 * aided)) for name, value in conspicuity.items()
            ]
            perceived += ((None, rng.normal(-0.3)) for _ in range(rng.poisson(1)))
            reader_marks = [
                RatedMark(*reading, name, min(float(v // 0.6 + 1), 5))
                for name, v in perceived
                if v > 0
            ]
            marks += reader_marks
            rating = max((mark.rating for mark in reader_marks), default=0) + rng.integers(2)
            readings.append(
                CaseReading(*reading, float(rating), rng.lognormal(4.8 - 0.2 * aided, 0.4))
            )
            for name in (mark.lesion for mark in reader_marks if mark.lesion):
                size = 8 + 2 * conspicuity[name] + rng.normal(0, 0.7)
                answers.append(QuestionAnswer("Diameter", *reading, name, size))
                answers.append(
                    QuestionAnswer("Type", *reading, name, "solid" if size > 9 else "part-solid")
                )
                overlaps.append(ReaderOverlap("other readers", *reading, rng.beta(16, 4)))
            for name in (name for name, score in scores if aided and score > 0.5):
                is_accepted = rng.random() < (0.9 if name else 0.2)
                verdicts.append(
                    CadMarkVerdict(
                        *reading, name is not None, "accepted" if is_accepted else "rejected"
                    )
                )
    scales = {"Diameter": "continuous", "Type": "nominal"}
    return RatingDataset(
        arms,
        readers,
        scans,
        lesions,
        readings,
        marks,
        model_marks,
        verdicts,
        answers,
        scales,
        overlaps,
    )
