"""The training loop that every recipe shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from napari_lungai.core.errors import Refusal
from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.core.progress import Progress
from napari_lungai.models.inference import move_to_device
from napari_lungai.training.learning_curves import CurvePoint, write_learning_curves
from napari_lungai.training.muon import ConvolutionMuon

ForwardFunction = Callable[..., Tensor]
"""The network as a recipe sees it: float32 tensors in, and out on the same device."""

BatchLoss = Callable[[ForwardFunction, Generator], Tensor]
"""Draws one batch and returns the network's loss on it."""

CHECKPOINT_INTERVAL_STEPS = 200
MAX_GRADIENT_NORM = 5.0
WARMUP_FRACTION = 0.03


@dataclass(frozen=True)
class TrainingRun:
    """The settings of one network's training."""

    name: str
    output_directory: Path
    step_count: int
    learning_rate: float
    device: torch.device
    seed: int = 0
    use_muon: bool = False
    """Muon in place of AdamW for the inner convolutions."""
    input_signature: str = ""
    """Names what else the run depends on, so that it is not resumed with something else."""

    @property
    def checkpoint_path(self) -> Path:
        return self.output_directory / f"{self.name}.checkpoint"


def fit_network(
    network: nn.Module,
    batch_loss: BatchLoss,
    run: TrainingRun,
    progress: Progress,
    validate: Callable[[ForwardFunction], CurvePoint] | None = None,
) -> None:
    """Train `network` in place, resuming from the run's checkpoint if there is one."""
    optimizers = _build_optimizers(move_to_device(network, run.device).train(), run.use_muon)
    curves = _restore_checkpoint(network, optimizers, run) if run.checkpoint_path.exists() else []
    forward = build_forward_function(network, run.device)
    losses = []
    for step in range(int(curves[-1]["step"]) if curves else 0, run.step_count):
        progress(_format_progress_message(run, curves), step / run.step_count)
        loss = batch_loss(forward, np.random.default_rng([step, run.seed]))
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = _compute_learning_rate(run, step)
            optimizer.step()
        losses.append(loss.detach())
        if (step + 1) % CHECKPOINT_INTERVAL_STEPS and step + 1 < run.step_count:
            continue
        metrics = {"loss": float(torch.stack(losses).mean())}
        if validate:
            metrics |= validate(forward)
        curves.append({"step": step + 1} | {name: round(x, 4) for name, x in metrics.items()})
        losses.clear()
        write_learning_curves(curves, run.output_directory, run.name)
        _save_checkpoint(network, optimizers, curves, run)


def _compute_learning_rate(run: TrainingRun, step: int) -> float:
    """Return the rate of a linear warm-up followed by cosine decay."""
    warmup = min(1.0, (step + 1) / (WARMUP_FRACTION * run.step_count))
    return run.learning_rate * warmup * (1 + math.cos(math.pi * (step / run.step_count))) / 2


def _save_checkpoint(
    network: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    curves: list[CurvePoint],
    run: TrainingRun,
) -> None:
    state = {
        "network": network.state_dict(),
        "optimizers": [optimizer.state_dict() for optimizer in optimizers],
        "curves": curves,
        "settings": (run.step_count, run.input_signature),
    }
    with write_atomically(run.checkpoint_path) as partial_path, partial_path.open("wb") as file:
        torch.save(state, file)


def build_forward_function(network: nn.Module, device: torch.device) -> ForwardFunction:
    """Return a function that runs `network` on `device`, in bfloat16 where that is faster."""

    def forward(*inputs: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            output: Tensor = network(*(x.to(device) for x in inputs))
        return output.float().to(inputs[0].device)

    return forward


def _format_progress_message(run: TrainingRun, curves: list[CurvePoint]) -> str:
    latest = list(curves[-1].items())[1:] if curves else []
    metrics = (f"{name.replace('_', ' ')} {value:.3f}" for name, value in latest)
    return ", ".join([f"Training {run.name}", *metrics])


def _restore_checkpoint(
    network: nn.Module, optimizers: list[torch.optim.Optimizer], run: TrainingRun
) -> list[CurvePoint]:
    state = torch.load(run.checkpoint_path, map_location=run.device, weights_only=True)
    if state["settings"] != (run.step_count, run.input_signature):
        raise Refusal(
            f"{run.checkpoint_path} is of a run with other data or settings; "
            "repeat those, or choose another --out."
        )
    try:
        network.load_state_dict(state["network"])
    except RuntimeError as error:
        raise Refusal(
            f"{run.checkpoint_path} is of another --size; repeat that, or choose another --out."
        ) from error
    for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
        optimizer.load_state_dict(saved)
    return list(state["curves"])


def _build_optimizers(network: nn.Module, use_muon: bool) -> list[torch.optim.Optimizer]:
    weights = [p for p in network.parameters() if p.dim() > 1 and p.requires_grad]
    # Muon is for the inner layers; the first and the last have few channels on one side.
    inner = [p for p in weights if use_muon and min(p.shape[:2]) >= 8]
    outer = [p for p in weights if not any(p is kernel for kernel in inner)]
    groups = [
        {"params": outer, "weight_decay": 0.05},
        {"params": [p for p in network.parameters() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), foreach=True)
    return [adam, ConvolutionMuon(inner)] if inner else [adam]


def _has_bfloat16(device: torch.device) -> bool:
    """Return whether bfloat16 is native; when emulated it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
