"""Mean Teacher (Tarvainen and Valpola, 2017): semi-supervised learning on unlabelled nodules."""

import math

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import PARAM_LIST, AveragedModel, get_ema_multi_avg_fn

from napari_lungai.training.trainer import TrainingRun, build_forward_function

EMA_DECAY = 0.99
EMA_WARM_UP_STEPS = 10
RAMP_UP_FRACTION = 0.4
CONFIDENCE_MARGIN = 0.2
"""A voxel counts only if the teacher's probability is more than this far from 0.5."""
_VOLUME_OFFSET_VOXELS = 20
"""Added to the volumes, so that two empty masks give a finite loss."""


class MeanTeacher(nn.Module):
    """A student that is trained, and a teacher that is the moving average of its weights.

    The names of the submodules are keys in checkpoints.
    """

    def __init__(self, student: nn.Module, run: TrainingRun) -> None:
        super().__init__()
        self.student = student
        self.average = AveragedModel(student, multi_avg_fn=_update_average)
        self.average.requires_grad_(False)
        self._run = run

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.student(inputs)
        return logits

    @property
    def teacher(self) -> nn.Module:
        return self.average.module

    def update_teacher(self) -> float:
        """Update the average, once per step. Return the consistency weight, which ramps up to 1."""
        self.average.update_parameters(self.student)
        ramp_up_steps = RAMP_UP_FRACTION * self._run.step_count
        ramp = min(1.0, int(self.average.n_averaged) / ramp_up_steps)
        return math.exp(-5 * (1 - ramp) ** 2)

    @torch.no_grad()
    def predict_consistency_target(self, inputs: Tensor) -> Tensor:
        """Return the teacher's probabilities for `inputs`, without gradients."""
        return build_forward_function(self.teacher, self._run.device)(inputs).sigmoid()


def _update_average(averages: PARAM_LIST, weights: PARAM_LIST, step: Tensor | int) -> None:
    """Move `averages` towards `weights`, with a decay that rises from 0 to `EMA_DECAY`.

    At a constant decay, the teacher stays near its initial weights for hundreds of steps. Those
    predict empty masks, and the consistency loss then teaches the student to undersegment.
    """
    decay = min(EMA_DECAY, int(step) / (int(step) + EMA_WARM_UP_STEPS))
    get_ema_multi_avg_fn(decay)(averages, weights, step)


def compute_consistency_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Return each patch's squared error on confident voxels, as a fraction of both volumes.

    Divided by the teacher's volume alone, the loss would be unbounded where the teacher misses a
    nodule.
    """
    probabilities = logits.sigmoid()
    is_confident = (target - 0.5).abs() > CONFIDENCE_MARGIN
    squared_error = ((probabilities - target).square() * is_confident).flatten(1).sum(1)
    volumes = (probabilities.square() + target.square()).flatten(1).sum(1)
    return squared_error / (volumes + _VOLUME_OFFSET_VOXELS)
