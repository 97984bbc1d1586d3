import pytest
import torch

from napari_lungai.training.mean_teacher import MeanTeacher, compute_consistency_loss
from napari_lungai.training.recipes.paper_comparison import ARMS_BY_SYSTEM
from napari_lungai.training.recipes.paper_networks import EXPERIMENT_ARMS
from napari_lungai.training.trainer import TrainingRun


def test_update_teacher_converges_to_student_within_ten_steps(tmp_path):
    student = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(student.bias)
    run = TrainingRun("student", tmp_path, 100, 1e-3, torch.device("cpu"))
    mean_teacher = MeanTeacher(student, run)
    mean_teacher.update_teacher()
    torch.nn.init.ones_(student.bias)
    for _ in range(10):
        mean_teacher.update_teacher()
    assert mean_teacher.teacher.bias.item() == pytest.approx(1, abs=0.01)


def test_consistency_loss_missed_and_extra_nodule_cost_the_same_bounded_amount():
    nodule = torch.ones(1, 1, 16, 16, 16)
    teacher_missed = compute_consistency_loss(20 * nodule, 0 * nodule).item()
    student_missed = compute_consistency_loss(-20 * nodule, nodule).item()
    assert teacher_missed == pytest.approx(student_missed)
    assert 0.99 < teacher_missed < 1
    assert compute_consistency_loss(20 * nodule, nodule).item() == pytest.approx(0)


def test_derive_seed_members_of_an_ensemble_share_no_seed_across_repetitions():
    for arm_names in ARMS_BY_SYSTEM.values():
        arms = [arm for arm in EXPERIMENT_ARMS if arm.name in arm_names]
        seeds = {arm.derive_seed(seed) for arm in arms for seed in range(3)}
        assert len(seeds) == 3 * len(arm_names)
