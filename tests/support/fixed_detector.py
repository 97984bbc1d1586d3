"""A phantom with fixed candidates, so that no test depends on the shipped weights' scores."""

import json
from dataclasses import replace

import numpy as np

from napari_lungai import Scan
from napari_lungai.io.phantom import PHANTOM_NODULES
from napari_lungai.pipeline import analysis as pipeline
from napari_lungai.pipeline.stages.candidate_detection import NoduleCandidate
from support.synthetic_data import make_ellipsoid_mask

LARGE_CENTER_LPS_MM = (-75.0, 20.0, -30.0)
CANDIDATES = {
    "likely": NoduleCandidate(tuple(PHANTOM_NODULES[0][0]), 5.0, 0.9, fp_per_scan=0.1),
    "marginal": NoduleCandidate(tuple(PHANTOM_NODULES[1][0]), 5.0, 0.4, fp_per_scan=1.2),
    "large": NoduleCandidate(LARGE_CENTER_LPS_MM, 26.0, 0.3, fp_per_scan=1.5),
}


def make_scan(phantom_scan):
    """Return `phantom_scan` with a solid sphere of each candidate's diameter at its centre."""
    hu = phantom_scan.hu.copy()
    for candidate in CANDIDATES.values():
        center = candidate.center_lps_mm
        grid = phantom_scan.geometry.crop_to_box(
            phantom_scan.geometry.compute_bounding_box(center, 30)
        )
        for diameter_mm, value_hu in ((26, -850), (candidate.diameter_mm, 30)):
            mask = make_ellipsoid_mask(grid, center, diameter_mm)
            hu[mask.get_box_in_grid(phantom_scan.geometry)][mask.voxels] = value_hu
    return Scan.from_voxels("ct", hu, phantom_scan.geometry)


def patch_detector(monkeypatch):
    """Make every search give `CANDIDATES`. Return a list that gains one item for each search."""
    searches = []

    def propose_candidates(*_):
        searches.append(True)
        return list(CANDIDATES.values())

    def reduce_false_positives(_, candidates, *__):
        return [replace(one, probability=np.nan_to_num(one.probability)) for one in candidates]

    monkeypatch.setattr(pipeline, "segment_masses", lambda *_: [])
    monkeypatch.setattr(pipeline, "propose_candidates", propose_candidates)
    monkeypatch.setattr(pipeline, "reduce_false_positives", reduce_false_positives)
    return searches


def get_names(centers_lps_mm):
    """Return the name of the nearest candidate for each centre."""
    positions = np.array([one.center_lps_mm for one in CANDIDATES.values()])
    distances = (np.linalg.norm(positions - center, axis=1) for center in centers_lps_mm)
    return [list(CANDIDATES)[one.argmin()] for one in distances]


def edit_result(results_directory, edit):
    """Apply `edit` to the record of the only result in `results_directory`."""
    (path,) = results_directory.glob("*/findings.json")
    record = json.loads(path.read_text())
    edit(record)
    path.write_text(json.dumps(record))


def downgrade_record(record):
    """Leave what the first release stored at its default rate."""
    record.pop("search", None)
    record.pop("unlisted_findings", None)
    record["findings"] = [one for one in record["findings"] if (one["fp_per_scan"] or 0) <= 1]
