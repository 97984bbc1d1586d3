"""Loading segmentation examples from a dataset or from image and mask directories."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from napari_lungai.core.errors import InvalidFileError, NotFoundError, Refusal
from napari_lungai.core.mask import Mask
from napari_lungai.core.progress import NO_PROGRESS, Progress
from napari_lungai.core.scan import Scan
from napari_lungai.io.dicom.series import find_series_images
from napari_lungai.io.scan_loader import ScanPathsByName, open_scan
from napari_lungai.io.tables.luna16 import POSITION_COLUMNS
from napari_lungai.io.tables.malignancy_labels import KNOWN_SPLITS
from napari_lungai.io.tables.nodule_metadata import read_nodule_metadata
from napari_lungai.io.volumes.mask_files import (
    check_same_geometry,
    count_reader_votes,
    find_mask_files,
    read_label_image,
    read_masks,
)
from napari_lungai.io.volumes.volume_files import get_volume_suffix
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.models.model_set import ModelSet
from napari_lungai.models.networks.segmentation import CONSENSUS_VOTE_COUNT
from napari_lungai.pipeline.analysis import analyze
from napari_lungai.training.data.dataset import CUBE_SIZE_VOXELS, DatasetPaths, NoduleDataset
from napari_lungai.training.data.segmentation_examples import SegmentationExample

VALIDATION_FRACTION = 0.3
MAX_UNSCALED_DIAMETER_MM = 33.0
"""A larger nodule is scaled down to this diameter, so that it fits in its cube."""
MIN_CHEST_WIDTH_MM = 200.0
"""A narrower image is analysed as a lung crop."""


@dataclass(frozen=True)
class ImageMaskPaths:
    """Images, masks of the same names for some of them, and an optional patient table."""

    image_directory: Path
    mask_directory: Path
    patient_table_path: Path | None = None
    reader_bits: bool = False
    """Whether each bit of a mask voxel is one reader's vote."""


@dataclass(frozen=True)
class SegmentationSplits:
    """Training and validation examples. No patient of `validation` is in the other two."""

    labelled: list[SegmentationExample]
    unlabelled: list[SegmentationExample]
    validation: list[SegmentationExample]

    @classmethod
    def from_examples(
        cls, training: list[SegmentationExample], validation: list[SegmentationExample]
    ) -> "SegmentationSplits":
        """Separate `training` by whether it is labelled, and drop unlabelled `validation`."""
        splits = cls(
            labelled=[example for example in training if example.is_labelled],
            unlabelled=[example for example in training if not example.is_labelled],
            validation=[example for example in validation if example.is_labelled],
        )
        if not splits.labelled or not splits.validation:
            raise Refusal(
                f"There are {len(splits.labelled)} training and {len(splits.validation)} "
                "validation nodules with masks, but at least two patients are needed, one for "
                "each; add masks, or give --patients a table with each image's patient."
            )
        return splits

    @property
    def fingerprint(self) -> str:
        """A digest of the examples, which keeps a run from being resumed on other data."""
        digest = hashlib.sha256()
        for example in self.labelled:
            digest.update(np.array(example.reader_votes).tobytes())
        for example in (*self.labelled, *self.unlabelled, *self.validation):
            digest.update(example.patient_id.encode() + example.volume.quantized_hu.tobytes())
        return digest.hexdigest()


def load_dataset_examples(
    dataset_paths: DatasetPaths, progress: Progress = NO_PROGRESS
) -> SegmentationSplits:
    """Load the train and val splits of a dataset."""
    training = load_split_examples(dataset_paths, "train", progress)
    validation = load_split_examples(dataset_paths, "val", progress)
    return SegmentationSplits.from_examples(training, validation)


def load_split_examples(
    dataset_paths: DatasetPaths, split: str, progress: Progress = NO_PROGRESS
) -> list[SegmentationExample]:
    """Load one example per cube of `split`. A cube without a mask file is unlabelled."""
    nodules = NoduleDataset(dataset_paths, split).nodules
    directory = dataset_paths.data_directory / "nodules"
    examples = []
    for index, row in enumerate(nodules.to_dict("records")):
        progress("Reading the data", index / len(nodules))
        file_name = f"{row['seriesuid']}.nii.gz"
        volume = IsotropicVolume.from_scan(open_scan(directory / "images" / file_name))
        center_zyx = volume.geometry.to_index_zyx([row[axis] for axis in POSITION_COLUMNS])
        mask_path = directory / "outlines" / file_name
        votes = count_reader_votes(read_label_image(mask_path)[0]) if mask_path.exists() else None
        patient_id = str(row.get("patient_id", row["scan_uid"]))
        examples.append(
            SegmentationExample(patient_id, volume, center_zyx, row["diameter_mm"], votes)
        )
    return examples


def load_directory_examples(
    paths: ImageMaskPaths, models: ModelSet, progress: Progress = NO_PROGRESS
) -> SegmentationSplits:
    """Load images and masks. In a training image without a mask, `models` detect the nodules."""
    scan_paths = ScanPathsByName(paths.image_directory)
    mask_paths = find_mask_files(paths.mask_directory)
    image_paths = {name: path for name, path in scan_paths.items() if path != paths.mask_directory}
    if unmatched_names := sorted(mask_paths.keys() - image_paths):
        raise NotFoundError(
            f"{paths.image_directory} has no image for the mask {unmatched_names[0]}; "
            "give each mask the name of its image."
        )
    if paths.patient_table_path is None:
        patient_by_image = {
            name: _infer_patient_id(name, path) for name, path in image_paths.items()
        }
        split_by_patient: dict[str, str] = {}
    else:
        patient_by_image, split_by_patient = _read_patient_table(
            paths.patient_table_path, image_paths
        )
    if not split_by_patient:
        labelled_patients = {patient_by_image[name] for name in mask_paths}
        split_by_patient = _assign_splits(patient_by_image, labelled_patients)

    examples: dict[str, list[SegmentationExample]] = {"train": [], "val": []}
    for index, (name, patient_id) in enumerate(patient_by_image.items()):
        progress("Reading the images", index / len(patient_by_image))
        split = split_by_patient[patient_id]
        is_used = split == "train" or (split == "val" and name in mask_paths)
        if not is_used:
            continue
        try:
            scan = open_scan(image_paths[name])
            if name in mask_paths:
                examples[split] += _build_labelled_examples(
                    patient_id, scan, mask_paths[name], paths.reader_bits
                )
            else:
                examples[split] += _build_unlabelled_examples(patient_id, scan, models)
        except Refusal as refusal:
            raise Refusal(f"{name}: {refusal}") from refusal
    return SegmentationSplits.from_examples(examples["train"], examples["val"])


def _read_patient_table(
    table_path: Path, image_paths: Mapping[str, Path]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return each image's patient, and each patient's split (empty if the table has no splits)."""
    rows_by_image = read_nodule_metadata(table_path)
    patient_by_image: dict[str, str] = {}
    for name in image_paths:
        rows = rows_by_image.get(name)
        if not rows or not rows[0].patient_id:
            raise InvalidFileError(
                f"{table_path.name} gives no patient_id for the image {name}; add it."
            )
        if len({row.patient_id for row in rows}) > 1:
            raise InvalidFileError(
                f"{table_path.name} gives the image {name} two patients; correct one."
            )
        patient_by_image[name] = rows[0].patient_id

    # Rows of absent images count too: a test patient must not be trained on through another image.
    patient_ids = set(patient_by_image.values())
    split_by_patient: dict[str, str] = {}
    for row in chain.from_iterable(rows_by_image.values()):
        if row.patient_id not in patient_ids:
            continue
        if split_by_patient.setdefault(row.patient_id, row.split) != row.split:
            raise InvalidFileError(
                f"{table_path.name} puts patient {row.patient_id} in two splits; choose one."
            )
    if not any(split_by_patient.values()):
        return patient_by_image, {}
    _check_split_names(table_path, set(split_by_patient.values()))
    return patient_by_image, split_by_patient


def _check_split_names(table_path: Path, split_names: set[str]) -> None:
    if not {"train", "val"} <= split_names:
        raise InvalidFileError(
            f"{table_path.name} needs the splits train and val; use these names, "
            "or remove the split column."
        )
    if unknown_names := split_names - KNOWN_SPLITS:
        raise InvalidFileError(
            f"{table_path.name} has the split '{min(unknown_names)}'; write train, val or test."
        )


def _infer_patient_id(name: str, path: Path) -> str:
    """Return the DICOM Patient ID, or else `name` through its first number: case7 for case7_b."""
    if not get_volume_suffix(path):
        patient_id = find_series_images(path, NO_PROGRESS)[0].get_tag("PatientID")
        if patient_id:
            return str(patient_id)
    return re.split(r"(?<=\d)(?!\d)", name)[0].casefold()


def _assign_splits(
    patient_by_image: Mapping[str, str], labelled_patients: set[str]
) -> dict[str, str]:
    """Assign `VALIDATION_FRACTION` of the labelled patients, chosen by hash, to "val"."""
    shuffled = sorted(
        labelled_patients, key=lambda patient: hashlib.sha256(patient.encode()).digest()
    )
    validation_count = max(1, round(VALIDATION_FRACTION * len(shuffled)))
    validation_patients = set(shuffled[:validation_count])
    return {
        patient: "val" if patient in validation_patients else "train"
        for patient in patient_by_image.values()
    }


def _build_labelled_examples(
    patient_id: str, scan: Scan, mask_path: Path, reader_bits: bool
) -> Iterator[SegmentationExample]:
    masks, mask_geometry = read_masks(mask_path, reader_bits)
    check_same_geometry(mask_path, mask_geometry, scan.geometry)
    for mask in masks.values():
        example = _crop_example(patient_id, scan, mask)
        shape_zyx = example.volume.geometry.shape_zyx
        index_zyx = np.moveaxis(np.indices(shape_zyx), 0, -1)
        points_lps_mm = example.volume.geometry.to_lps_mm(index_zyx).reshape(-1, 3)
        if reader_bits:
            bits, _ = read_label_image(mask_path)
            nearest_zyx = mask_geometry.find_nearest_voxel(points_lps_mm)
            votes = count_reader_votes(bits[tuple(nearest_zyx.T)])
        else:
            votes = mask.contains_points(points_lps_mm) * np.uint8(CONSENSUS_VOTE_COUNT)
        if (votes >= CONSENSUS_VOTE_COUNT).any():
            yield replace(
                example, reader_votes=votes.reshape(shape_zyx), has_multiple_readers=reader_bits
            )


def _build_unlabelled_examples(
    patient_id: str, scan: Scan, models: ModelSet
) -> list[SegmentationExample]:
    width_mm = scan.geometry.size_xyz[0] * scan.geometry.spacing_xyz_mm[0]
    findings = analyze(scan, models, lung_crop=width_mm < MIN_CHEST_WIDTH_MM).findings
    return [_crop_example(patient_id, scan, finding.mask) for finding in findings]


def _crop_example(patient_id: str, scan: Scan, mask: Mask) -> SegmentationExample:
    spacing_mm = max(1.0, mask.diameter_mm / MAX_UNSCALED_DIAMETER_MM)
    radius_mm = spacing_mm * (CUBE_SIZE_VOXELS // 2 - 1)
    volume = IsotropicVolume.from_scan(scan, mask.center_lps_mm, spacing_mm, radius_mm)
    center_zyx = volume.geometry.to_index_zyx(mask.center_lps_mm)
    return SegmentationExample(patient_id, volume, center_zyx, mask.diameter_mm / spacing_mm)
