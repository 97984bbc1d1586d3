"""The networks by name, and their weight files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from napari_lungai.core.errors import Refusal
from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.models.inference import InferenceRunner
from napari_lungai.models.networks.anatomy import AnatomyNet
from napari_lungai.models.networks.false_positive_reduction import (
    CubeNet,
    NineViewNet,
)
from napari_lungai.models.networks.segmentation import SegmentationEnsemble
from napari_lungai.models.networks.suspicion import SuspicionEnsemble
from napari_lungai.models.networks.volume_detector import VolumeDetector
from napari_lungai.models.networks.yolo import SliceStackDetector, YoloDetector

BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
PREVIOUS_WEIGHTS_DIRECTORY = BUNDLED_WEIGHTS_DIRECTORY / "0.1.0"
"""Replaced networks of that release, with which a user's calibration may have been fitted."""

NETWORK_FACTORIES: dict[str, dict[str, Callable[..., nn.Module]]] = {
    "lung-boxes": {
        "small": partial(YoloDetector, 1),
        "paper": partial(YoloDetector, 1, paper_size=True),
    },
    "anatomy": {"small": AnatomyNet},
    "candidates": {
        "volume": VolumeDetector,
        "small": SliceStackDetector,
        "paper": partial(SliceStackDetector, paper_size=True),
    },
    "nine-views": {"small": NineViewNet, "paper": partial(NineViewNet, paper_size=True)},
    "second-opinion": {"small": CubeNet},
    "segmentation": {"small": SegmentationEnsemble},
    "suspicion": {"small": SuspicionEnsemble},
}
"""By network name and then by the size that a weights file records. The first size is bundled."""
CPU_INFERENCE_BATCH_SIZES = {"segmentation": 4}
"""Exceptions to `DEFAULT_CPU_BATCH_SIZE`: a batch that outgrows the CPU's cache is slower."""
DEFAULT_CPU_BATCH_SIZE = 16


def get_bundled_size(name: str) -> str:
    """Return the size of the network `name` that ships with the package."""
    return next(iter(NETWORK_FACTORIES[name]))


def get_weights_path(name: str, directory: Path) -> Path:
    """Return the path of the network `name` in a models directory."""
    return directory / f"{name}.safetensors"


def get_new_weights_path(name: str, directory: Path) -> Path:
    """Return the path that training will write, refusing to overwrite weights."""
    path = get_weights_path(name, directory)
    if path.exists():
        raise Refusal(f"{path} exists; move it away or choose another --out.")
    return path


def save_network(network: nn.Module, size_name: str, path: Path) -> None:
    """Write the weights in half precision, which halves the file."""
    state = {
        key: (value.half() if value.is_floating_point() else value).cpu().contiguous()
        for key, value in network.state_dict().items()
    }
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(save(state, {"size": size_name}))


def load_inference_runner(name: str, directory: Path, device: torch.device) -> InferenceRunner:
    """Return the network `name` of `directory`, ready to run on `device`."""
    batch_size = CPU_INFERENCE_BATCH_SIZES.get(name, DEFAULT_CPU_BATCH_SIZE)
    return InferenceRunner(read_network(name, directory), device, batch_size)


def read_network(name: str, directory: Path) -> nn.Module:
    """Return the network `name` of `directory`, built in the size that its file records."""
    path = get_weights_path(name, directory)
    try:
        with safe_open(path, "pt") as header:
            network = NETWORK_FACTORIES[name][(header.metadata() or {})["size"]]()
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError, KeyError) as error:
        raise Refusal(
            f"{path} is missing or does not hold the {name} network; "
            f"make it with 'lungai train {name}'."
        ) from error
    return network
