import numpy as np
import pytest

from napari_lungai import Refusal, open_scan
from napari_lungai.training.benchmark.study_labels import read_study_labels
from support.study_factory import UNAIDED_ARM, add_reader_finding, make_study, open_next_case
from support.synthetic_data import NODULE_CENTERS_LPS_MM

QUESTIONS = [
    {"name": "malignancy", "per": "finding", "range": [1, 5]},
    {"name": "pathology", "per": "finding", "choices": ["Benign", "Malignant"]},
    {"name": "percent", "per": "finding", "range": [0, 100]},
]


def make_answered_study(root, case_count):
    study = make_study(root, case_count, readers=["A"], arms=[UNAIDED_ARM], questions=QUESTIONS)
    for _ in range(case_count):
        review = open_next_case(study, "A")
        for index, answers in enumerate([(5, "Benign", 9), (1, "Malignant", 9), (3, "Benign", 9)]):
            label = add_reader_finding(review, index)
            for question, answer in zip(QUESTIONS, answers, strict=True):
                review.set_answer(label, question["name"], answer)
        review.lock_read()
    return study


def test_read_study_labels_converts_ratings_and_choices(tmp_path):
    directory = make_answered_study(tmp_path, 1).directory
    for question, expected in (
        ("malignancy", {0: True, 1: False}),
        ("pathology", {0: False, 1: True, 2: False}),
    ):
        nodules, scans = read_study_labels(directory, question)
        actual = {}
        for nodule in nodules:
            offsets_mm = np.subtract(NODULE_CENTERS_LPS_MM, nodule.center_lps_mm)
            actual[np.linalg.norm(offsets_mm, axis=1).argmin()] = nodule.malignant
        assert actual == expected
        assert open_scan(scans[nodules[0].scan]).geometry.contains_points(nodules[0].center_lps_mm)
    with pytest.raises(Refusal, match="are not malignancy labels"):
        read_study_labels(directory, "percent")
