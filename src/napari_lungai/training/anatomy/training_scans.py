"""Whole scans at 2 mm with model-labelled lungs and masses, for the anatomy network."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_lungai.core.findings import Finding
from napari_lungai.core.scan import Scan
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.training.anatomy.labels import LABEL_SPACING_MM, label_lungs

MAX_LUNG_FP_PER_SCAN = 0.5
"""A finding up to this rate is labelled as lung."""
MAX_MASS_FP_PER_SCAN = 0.1
MIN_MASS_DIAMETER_MM = 20.0
"""A finding up to that rate and from this size is labelled as a mass."""
MIN_UNCERTAIN_DIAMETER_MM = 12.0
"""Around any other finding from this size, the mass label is unknown."""


def build_anatomy_channels(scan: Scan, findings: Sequence[Finding]) -> NDArray[np.uint8]:
    """Return the channels of a `ChestVolume` for `scan`, given the bundled networks' findings."""
    volume = IsotropicVolume.from_scan(scan, spacing_mm=LABEL_SPACING_MM)
    lung = label_lungs(volume.quantized_hu * np.float32(8) - 1024)
    near_lung = ndimage.binary_dilation(lung, iterations=3)
    mass = np.zeros_like(lung)
    uncertain = np.zeros_like(lung)
    for finding in findings:
        lesion = finding.mask.resample_fractions(volume.geometry) > 0.5
        if not (lesion & near_lung).any():
            continue
        fp_per_scan = finding.fp_per_scan or 0
        diameter_mm = finding.mask.diameter_mm
        if fp_per_scan <= MAX_LUNG_FP_PER_SCAN:
            lung |= lesion
        if fp_per_scan <= MAX_MASS_FP_PER_SCAN and diameter_mm >= MIN_MASS_DIAMETER_MM:
            mass |= lesion
        elif diameter_mm >= MIN_UNCERTAIN_DIAMETER_MM:
            uncertain |= ndimage.binary_dilation(lesion, iterations=2)
    lung = ndimage.binary_fill_holes(lung | ndimage.binary_closing(lung, iterations=2))
    return np.stack([volume.quantized_hu, lung, mass, uncertain])
