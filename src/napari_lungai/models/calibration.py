"""Turning the networks' scores into probabilities and false-positive rates."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from napari_lungai.core.errors import Refusal
from napari_lungai.core.filesystem.atomic_write import write_atomically
from napari_lungai.core.geometry import FloatArray

CALIBRATION_FILE_NAME = "calibration.json"
CALIBRATED_NETWORKS = ("candidates", "nine-views", "second-opinion")


@dataclass(frozen=True)
class Calibration:
    """Two straight lines in a candidate's score, valid for the networks with these checksums."""

    networks: dict[str, str]
    logit_line: list[float]
    """Slope and intercept of the log-odds that the candidate is a nodule."""
    log_rate_line: list[float]
    """The same for the logarithm of the false positives a scan that score higher."""

    def compute_probability(self, scores: FloatArray) -> FloatArray:
        """Return the probability of a nodule for each of the ensemble's logits."""
        return np.asarray(expit(np.polyval(self.logit_line, scores)))

    def compute_fp_per_scan(self, scores: FloatArray) -> FloatArray:
        """Return how many false positives of an average scan score above each logit."""
        return np.asarray(np.exp(np.polyval(self.log_rate_line, scores)))

    def write_json(self, directory: Path) -> Path:
        """Write the calibration into `directory` and return its path."""
        record = {
            "networks": self.networks,
            "logit_line": self.logit_line,
            "log_rate_line": self.log_rate_line,
        }
        with write_atomically(directory / CALIBRATION_FILE_NAME) as partial_path:
            partial_path.write_text(json.dumps(record, indent=1) + "\n")
        return directory / CALIBRATION_FILE_NAME


def read_calibration(directory: Path) -> Calibration | None:
    """Return the calibration stored in `directory`, or None if it has none."""
    path = directory / CALIBRATION_FILE_NAME
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_text())
        return Calibration(record["networks"], record["logit_line"], record["log_rate_line"])
    except (ValueError, TypeError, KeyError) as error:
        raise Refusal(f"{path} is damaged; run 'lungai train calibration' again.") from error


def find_calibration(directories: list[Path], checksums: dict[str, str]) -> Calibration | None:
    """Return the first calibration in `directories` that was fitted for these very networks."""
    expected = {name: checksums.get(name) for name in CALIBRATED_NETWORKS}
    for directory in directories:
        calibration = read_calibration(directory)
        if calibration and calibration.networks == expected:
            return calibration
    return None
