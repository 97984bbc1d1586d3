"""Safetensors files with a recorded header and values that a formula generates.

The formula uses integer arithmetic, so the files and their SHA-256 are the same on every platform.
"""

import json
import math
import struct
import zlib
from pathlib import Path

import numpy as np

NUMPY_DTYPES = {"F16": "<f2", "F32": "<f4", "I64": "<i8"}
POSITIVE_VECTOR_NAMES = {"weight", "running_var", "spread", "slope"}


def generate_values(seed_text: str, shape: list[int]) -> np.ndarray:
    """Return pseudo-random multiples of 1/1024 in [-1, 1) that depend only on the arguments."""
    state = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(zlib.crc32(seed_text.encode()))
    for multiplier in (0x7FEB352D, 0x846CA68B):
        state ^= state >> 16
        state *= np.uint32(multiplier)
    return ((state >> 21).astype(np.float32) / 1024 - 1).reshape(shape)


def generate_tensor(key: str, shape: list[int]) -> np.ndarray:
    """Return values for the state-dict entry `key`, scaled so that activations stay finite."""
    values = generate_values(key, shape)
    if len(shape) > 1:
        fan_in = math.prod(shape[1:])
        return values * np.float32(math.sqrt(4.5 / fan_in))
    if key.rpartition(".")[2] in POSITIVE_VECTOR_NAMES:
        return 1 + values / 8
    return values / 64


def write_weights(header_path: Path, output_path: Path) -> None:
    """Write a safetensors file that has the keys, shapes and metadata in `header_path`."""
    header = header_path.read_bytes()
    tensors = json.loads(header)
    del tensors["__metadata__"]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with output_path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for key in sorted(tensors, key=lambda key: tensors[key]["data_offsets"]):
            values = generate_tensor(key, tensors[key]["shape"])
            file.write(values.astype(NUMPY_DTYPES[tensors[key]["dtype"]]).tobytes())
