"""Minimal synthetic input files for the manual's examples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from napari_lungai.core.findings import Analysis, Finding
from napari_lungai.core.geometry import Geometry, to_tuple
from napari_lungai.core.mask import Mask
from napari_lungai.core.scan import Scan
from napari_lungai.io.phantom import PHANTOM_NODULES
from napari_lungai.io.tables.table import write_table
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.reader_study.protocol import StudyProtocol
from napari_lungai.reader_study.setup.study_builder import create_reader_study
from support.study_factory import AIDED_ARM, open_next_case

NODULE_CENTER_LPS_MM, NODULE_DIAMETER_MM = PHANTOM_NODULES[0]
POSITION_COLUMNS = ("seriesuid", "coordX", "coordY", "coordZ")
CUBE_GEOMETRY = Geometry((50,) * 3, (1.0,) * 3, (-25.0,) * 3)
CUBE_CENTER_LPS_MM = (0, 0, 0)
RATING_COLUMNS = ("texture", "calcification", "spiculation", "lobulation", "margin")


def make_lung_crop(phantom_scan, variant=0, nodule_lps_mm=NODULE_CENTER_LPS_MM):
    """Return 40 mm of the phantom's right lung with one nodule; `variant` offsets the HU."""
    box = phantom_scan.geometry.compute_bounding_box([(-150, -100, 27), (0, 100, 63)], 0)
    grid = phantom_scan.geometry.crop_to_box(box)
    origin = to_tuple(np.add(grid.origin_lps_mm, nodule_lps_mm) - NODULE_CENTER_LPS_MM)
    return Scan.from_voxels(
        "lung", phantom_scan.hu[box] + variant, replace(grid, origin_lps_mm=origin)
    )


def save_volume(path, voxels, geometry=CUBE_GEOMETRY):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_volume(Path(path), voxels, geometry)


def save_scan(path, scan):
    save_volume(path, scan.hu, scan.geometry)


def save_table(path, header, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_table(Path(path), header, rows)


def make_ball_mask(diameter_mm):
    return (
        np.linalg.norm(np.indices(CUBE_GEOMETRY.shape_zyx) - 25, axis=0) < diameter_mm / 2
    ).astype("u1")


def make_nodule_cube(diameter_mm):
    noise = np.random.default_rng(int(diameter_mm * 10)).normal(0, 20, CUBE_GEOMETRY.shape_zyx)
    return (np.where(make_ball_mask(diameter_mm), 40, -850) + noise).astype(np.int16)


def write_training_dataset(directory, splits):
    """Write the layout of docs/training.md: one nodule per patient, every second malignant."""
    nodules = []
    ratings = []
    for index, split in enumerate(splits):
        name = f"cube{index}"
        rating = (1, 5)[index % 2]
        diameter_mm = (5, 10)[index % 2] + index / 20
        save_volume(f"{directory}/nodules/images/{name}.nii.gz", make_nodule_cube(diameter_mm))
        save_volume(
            f"{directory}/nodules/outlines/{name}.nii.gz", make_ball_mask(diameter_mm) * 0b1111
        )
        nodules.append(
            (name, *CUBE_CENTER_LPS_MM, diameter_mm, f"scan{index}", f"P{index}", split, rating)
        )
        ratings.append((name, rating, 5, 6, 1, 1, 5))
    columns = (*POSITION_COLUMNS, "diameter_mm", "scan_uid", "patient_id", "split", "malignancy")
    save_table(f"{directory}/nodules/nodules.csv", columns, nodules)
    save_table(f"{directory}/nodules/excluded.csv", columns[:5], [])
    save_table(
        f"{directory}/nodules/ratings.csv", ("seriesuid", "malignancy", *RATING_COLUMNS), ratings
    )
    patients = [(f"scan{index}", split) for index, split in enumerate(splits)]
    save_table(f"{directory}/patients.csv", ("scan_uid", "split"), patients)


def create_completed_study(output_directory, scans, nodule_lps_mm):
    """Create a study whose reader accepts the nodule at `nodule_lps_mm` and rates it by size."""

    def analyze_by_threshold(scan, _):
        components, _ = ndimage.label(scan.hu > -400)
        nodule = components == components[tuple(scan.geometry.find_nearest_voxel(nodule_lps_mm))]
        finding = Finding(1, 0.9, 0.5, Mask.from_voxels(nodule, scan.geometry))
        return Analysis(scan.fingerprint, (finding,), (), {}, {})

    question = {"name": "malignancy", "per": "finding", "range": [1, 5]}
    protocol = StudyProtocol(
        scans=scans, readers=["A"], arms=[AIDED_ARM], confidence=False, questions=[question]
    )
    study = create_reader_study(protocol, Path.cwd(), Path(output_directory), analyze_by_threshold)
    for _ in study.cases:
        review = open_next_case(study, "A")
        review.decide(1, "accepted")
        review.set_answer(1, "malignancy", 5 if review.findings[0].mask.diameter_mm > 8 else 1)
        review.lock_read()
