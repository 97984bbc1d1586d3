import copy

import pytest
import torch

from napari_lungai import Refusal
from napari_lungai.models.inference import InferenceRunner, select_device
from napari_lungai.models.registry import NETWORK_FACTORIES

CPU = torch.device("cpu")
INPUTS = {
    "lung-boxes": [(2, 1, 50, 70)],
    "candidates": [(2, 5, 40, 33)],
    "nine-views": [(2, 9, 32, 32)],
    "second-opinion": [(2, 1, 24, 24, 24)],
    "suspicion": [(2, 3, 4, 32, 32), (2, 34)],
}


@pytest.mark.parametrize(
    ("name", "size"), [(name, size) for name in INPUTS for size in NETWORK_FACTORIES[name]]
)
def test_inference_runner_fusing_and_batching_preserve_outputs(name, size):
    torch.manual_seed(0)
    network = NETWORK_FACTORIES[name][size]()
    inputs = [torch.rand(shape) for shape in INPUTS[name]]
    with torch.no_grad():
        network(*inputs)  # updates the batch normalisation statistics
        expected = copy.deepcopy(network).eval()(*inputs)
    runner = InferenceRunner(network, CPU, batch_size=1)
    assert torch.allclose(runner(*inputs), expected, atol=1e-3)
    batch_norms = [
        module for module in runner.network.modules() if "BatchNorm" in type(module).__name__
    ]
    assert not batch_norms


def test_inference_runner_out_of_memory_halves_batch_size():
    runner = InferenceRunner(torch.nn.Identity(), CPU, batch_size=16)
    max_batch_size = 3

    def run_network(batch):
        if len(batch) > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return batch * 2

    runner.network = run_network
    assert runner(torch.arange(20.0)).tolist() == list(range(0, 40, 2))
    max_batch_size = 0
    with pytest.raises(Refusal, match="out of memory"):
        runner(torch.arange(20.0))


@pytest.mark.parametrize(
    ("gpu_count", "has_mps", "expected"), [(2, True, "cuda:0"), (0, True, "mps"), (0, False, "cpu")]
)
def test_select_device_prefers_accelerator_and_refuses_absent_one(
    monkeypatch, gpu_count, has_mps, expected
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    monkeypatch.setattr("napari_lungai.models.inference.find_device_fault", lambda _: None)
    assert str(select_device()) == expected
    with pytest.raises(Refusal, match="no device"):
        select_device("cuda:5")
