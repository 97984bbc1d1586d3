"""The scan fingerprint, which is the key of every stored decision."""

import numpy as np
import pytest

import napari_lungai as lungai
from compatibility.support.expectations import assert_matches_release


@pytest.mark.parametrize("is_flipped", [False, True])
def test_fingerprint_of_literal_voxels_equals_released_value(is_flipped):
    hu = (np.arange(4 * 6 * 8).reshape(4, 6, 8) * 7 - 1000).astype(np.int16)
    origin, direction = (-10.25, 20.5, -300.0), (1, 0, 0, 0, 1, 0, 0, 0, 1)
    if is_flipped:
        hu = hu[::-1]
        origin, direction = (-10.25, 20.5, -292.5), (1, 0, 0, 0, 1, 0, 0, 0, -1)
    geometry = lungai.Geometry((8, 6, 4), (0.703125, 0.8, 2.5), origin, direction)

    scan = lungai.Scan.from_voxels("any", hu, geometry)

    assert scan.fingerprint == "667b1ce389e09b56b30c502b6598eb35"


def test_fingerprint_of_dicom_nifti_and_nrrd_equals_released_value(released_files):
    paths = ["scans/current", "scans/prior.nii.gz", "study/scans/case-001.nrrd"]
    fingerprints = {path: lungai.open_scan(path).fingerprint for path in paths}

    assert_matches_release("fingerprints", fingerprints)
