"""The labelled data of one split: cubes around nodules, and whole scans."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import FloatArray, Geometry, reorient_volume
from napari_lungai.core.scan import Scan
from napari_lungai.core.tables.mark_table import MarkTable
from napari_lungai.io.scan_loader import ScanPathsByName, open_scan
from napari_lungai.io.tables.luna16 import POSITION_COLUMNS, read_nodules
from napari_lungai.io.tables.malignancy_labels import KNOWN_SPLITS
from napari_lungai.io.tables.table import Table, normalize_identifier, read_table
from napari_lungai.io.volumes.mask_files import count_reader_votes
from napari_lungai.io.volumes.volume_files import read_volume
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.models.model_set import load_models
from napari_lungai.models.networks.suspicion import RATING_NAMES
from napari_lungai.pipeline.analysis import analyze
from napari_lungai.pipeline.stages.lung_segmentation import LungRegion, segment_chest

CUBE_SIZE_VOXELS = 50
UNANNOTATED_FP_PER_SCAN = 4.0
"""In a scan without annotations, a finding up to this rate is not a safe negative."""
MIN_EXCLUDED_DIAMETER_MM = 10.0
_TEXT_COLUMNS = ("seriesuid", "scan_uid", "patient_id")


@dataclass(frozen=True, eq=False)
class LabelledVolume:
    """A scan or cube at 1 mm. A mark is a row of z, y and x index and diameter."""

    volume: IsotropicVolume
    nodules: FloatArray
    excluded: FloatArray
    """Marks that count as neither positives nor negatives."""
    lungs: LungRegion
    consensus_mask: NDArray[np.bool_] | None = field(default=None, repr=False)
    """The voxels of the first nodule that at least two readers included."""

    @cached_property
    def lung_points_zyx(self) -> FloatArray:
        """Indices spread evenly through the lungs."""
        return self.volume.geometry.to_index_zyx(self.lungs.points_lps_mm)

    def is_unmarked(self, index_zyx: FloatArray) -> NDArray[np.bool_]:
        """Return which points (n, 3) are far enough from every mark to serve as negatives."""
        marks = np.concatenate([self.nodules, self.excluded])
        distances = np.linalg.norm(index_zyx[:, None] - marks[:, :3], axis=-1)
        return np.asarray((distances > marks[:, 3] * 0.6 + 1.5).all(1))


@dataclass(frozen=True)
class DatasetPaths:
    """Where the data lies; docs/training.md gives the layout."""

    data_directory: Path
    scan_directories: tuple[Path, ...] = ()
    reference_path: Path | None = None
    excluded_path: Path | None = None


@dataclass(frozen=True)
class NoduleDataset:
    """The cubes and scans of one split. No other scan is opened: its name tells its patient.

    Attributes:
        paths: Where the data lies.
        split: `train`, `val` or `test`.
        trusts_unlisted_scans: Whether a scan that neither table of marks names has no nodules.
            Otherwise its nodules are unknown, and the bundled networks' findings are excluded.
        omitted_scan_uids: Scans that are left out, together with their cubes.
    """

    paths: DatasetPaths
    split: str
    trusts_unlisted_scans: bool = True
    omitted_scan_uids: frozenset[str] = frozenset()

    def _read_table(
        self, relative_path: str, columns: Sequence[str], optional_columns: Sequence[str] = ()
    ) -> Table:
        path = self.paths.data_directory / relative_path
        if not path.is_file():
            raise Refusal(f"{path} is missing; give --data the directory that holds patients.csv.")
        return read_table(path, columns, optional_columns)

    @cached_property
    def _patient_table(self) -> Table:
        return self._read_table("patients.csv", ("scan_uid", "split"), ("patient_id",))

    @cached_property
    def _split_by_scan_uid(self) -> dict[str, str]:
        table = self._patient_table
        uids, splits = table.get_texts("scan_uid"), table.get_categories("split")
        if unknown_splits := set(splits) - KNOWN_SPLITS:
            raise Refusal(
                f"patients.csv has the split '{min(unknown_splits)}'; write train, val or test."
            )
        for column in ("scan_uid", "patient_id"):
            _check_disjoint_splits(table, column, splits)
        return dict(zip(uids, splits, strict=True))

    @cached_property
    def scan_uids(self) -> set[str]:
        """The series UIDs of the split."""
        uids = {uid for uid, split in self._split_by_scan_uid.items() if split == self.split}
        return uids - self.omitted_scan_uids

    @cached_property
    def patient_by_scan_uid(self) -> dict[str, str]:
        """Each scan's normalised `patient_id` in patients.csv or, without one, its own UID."""
        uids = self._patient_table.get_texts("scan_uid")
        patients = self._patient_table.cells.get("patient_id", uids)
        pairs = zip(uids, patients, strict=True)
        return {uid: normalize_identifier(patient or uid) for uid, patient in pairs}

    @cached_property
    def nodules(self) -> pd.DataFrame:
        """One row for each of `cubes`."""
        required = ("seriesuid", "scan_uid", *POSITION_COLUMNS, "diameter_mm")
        table = self._read_table("nodules/nodules.csv", required, ("patient_id", "texture"))
        nodules = _to_data_frame(table, nullable_columns=("texture",))
        is_known_scan = nodules.scan_uid.isin(self._split_by_scan_uid)
        _check_rows(table, "scan_uid", is_known_scan, "is not in patients.csv")
        _check_rows(table, "seriesuid", ~nodules.seriesuid.duplicated(), "is repeated")
        _check_rows(table, "diameter_mm", nodules.diameter_mm > 0, "is not above 0")
        splits = [self._split_by_scan_uid[uid] for uid in nodules.scan_uid]
        _check_disjoint_splits(table, "patient_id", splits)
        source = table if "patient_id" in nodules else self._patient_table
        if "patient_id" in source.cells:
            pairs = zip(source.get_texts("scan_uid"), source.cells["patient_id"], strict=True)
            patient_by_uid = dict(pairs)
            spellings = pd.Series(
                [patient_by_uid[uid] or uid for uid in nodules.scan_uid], dtype=str
            )
            patients = spellings.groupby(spellings.map(normalize_identifier))
            nodules["patient_id"] = patients.transform("first")
        return nodules[nodules.scan_uid.isin(self.scan_uids)].reset_index(drop=True)

    @cached_property
    def ratings(self) -> pd.DataFrame:
        table = self._read_table("nodules/ratings.csv", ("seriesuid", "malignancy", *RATING_NAMES))
        ratings = _to_data_frame(table)
        is_in_split = ratings.seriesuid.isin(self.nodules.seriesuid)
        for name in ("malignancy", *RATING_NAMES):
            max_rating = 6 if name == "calcification" else 5
            is_valid = ratings[name].isin(range(1, max_rating + 1)) | ~is_in_split
            _check_rows(table, name, is_valid, f"is not a whole number from 1 to {max_rating}")
        if unrated := set(self.nodules.seriesuid) - set(ratings.seriesuid):
            raise Refusal(f"ratings.csv has no row for {min(unrated)}; add its ratings.")
        return ratings[is_in_split]

    @cached_property
    def cubes(self) -> list[LabelledVolume]:
        directory = self.paths.data_directory / "nodules"
        names = self.nodules.seriesuid
        nodules, excluded = (read_nodules(directory / f"{n}.csv") for n in ("nodules", "excluded"))
        cubes = []
        for name in names:
            scan = open_scan(directory / "images" / f"{name}.nii.gz")
            reader_bits, _ = reorient_volume(
                *read_volume(directory / "outlines" / f"{name}.nii.gz")
            )
            volume = IsotropicVolume.from_scan(scan)
            cubes.append(
                LabelledVolume(
                    volume,
                    _get_annotations_zyx(nodules, name, volume.geometry),
                    _get_annotations_zyx(excluded, name, volume.geometry),
                    LungRegion.from_whole_scan(scan),
                    compute_consensus_mask(reader_bits),
                )
            )
        return cubes

    @cached_property
    def scan_paths(self) -> dict[str, Path]:
        """The split's whole scans, by series UID."""
        directories = map(ScanPathsByName, self.paths.scan_directories)
        paths = {uid: scans[uid] for scans in directories for uid in scans if uid in self.scan_uids}
        if not paths:
            raise Refusal(
                f"This recipe needs whole {self.split} scans; give --scans a directory in which "
                "each is named by its series UID."
            )
        return paths

    @cached_property
    def scans(self) -> list[LabelledVolume]:
        """The whole scans, cropped to their lungs, in the order of `scan_paths`."""
        return [self._read_scan(uid) for uid in self.scan_paths]

    def is_annotated(self, scan_uid: str) -> bool:
        """Return whether either table of marks names the scan."""
        return any(len(table.get_row_indices(scan_uid)) for table in self._scan_annotations)

    def _read_scan(self, scan_uid: str) -> LabelledVolume:
        """Return one whole scan, cropped to its lungs, with its marks."""
        tables = self._scan_annotations
        scan = open_scan(self.scan_paths[scan_uid])
        lungs = segment_chest(scan, load_models().networks["anatomy"]).to_search_region()
        volume = IsotropicVolume.from_scan(scan, lungs.points_lps_mm)
        grid = volume.geometry
        for table in tables:
            centers_lps_mm = table.centers_lps_mm[table.get_row_indices(scan_uid)]
            is_inside = scan.geometry.contains_points(centers_lps_mm)
            if len(is_inside) and not is_inside.any():
                raise Refusal(
                    f"All {len(is_inside)} marks of {scan_uid} lie outside that scan; "
                    "give positions in LPS millimetres, not RAS or voxels."
                )
        nodules, excluded = (_get_annotations_zyx(table, scan_uid, grid) for table in tables)
        if not self.trusts_unlisted_scans and not self.is_annotated(scan_uid):
            excluded = _predict_possible_lesions(scan, grid)
        return LabelledVolume(volume, nodules, excluded, lungs)

    @cached_property
    def _scan_annotations(self) -> list[MarkTable]:
        """The whole scans' nodules and their excluded marks."""
        if not self.paths.reference_path or not self.paths.excluded_path:
            raise Refusal(
                "This recipe needs the whole scans' marks; give --reference and --excluded."
            )
        paths = (self.paths.reference_path, self.paths.excluded_path)
        return [self._read_scan_annotations(path) for path in paths]

    def _read_scan_annotations(self, path: Path) -> MarkTable:
        """Refuse a table of other scans, with which nodules would be learnt as negatives."""
        table = read_nodules(path)
        if table.scan_names and self._split_by_scan_uid.keys().isdisjoint(table.scan_names):
            raise Refusal(
                f"{path} names no scan_uid of patients.csv; give the whole scans' table, "
                "not the cubes'."
            )
        return table


def compute_consensus_mask(reader_bits: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return the voxels that at least two of the four readers outlined."""
    return count_reader_votes(reader_bits) >= 2


def _predict_possible_lesions(scan: Scan, geometry: Geometry) -> FloatArray:
    """Return the bundled networks' findings as marks (n, 4) that enclose their masks."""
    marks = [
        [
            *geometry.to_index_zyx(finding.center_lps_mm),
            max(MIN_EXCLUDED_DIAMETER_MM, 2 * finding.mask.bounding_radius_mm),
        ]
        for finding in analyze(scan, fp_per_scan=UNANNOTATED_FP_PER_SCAN).findings
    ]
    return np.reshape(marks, (-1, 4))


def _check_rows(table: Table, column: str, is_valid: pd.Series, message: str) -> None:
    if not is_valid.all():
        raise table.build_cell_error(column, int(is_valid.argmin()), message)


def _check_disjoint_splits(table: Table, column: str, splits: Sequence[str]) -> None:
    split_by_name: dict[str, str] = {}
    for name, split in zip(
        map(normalize_identifier, table.cells.get(column, ())), splits, strict=False
    ):
        if name and split_by_name.setdefault(name, split) != split:
            raise Refusal(f"{table.path.name} puts {name} in two splits; choose one.")


def _to_data_frame(table: Table, nullable_columns: Sequence[str] = ()) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: table.get_texts(name)
            if name in _TEXT_COLUMNS
            else table.get_numbers(name, allow_empty=name in nullable_columns)
            for name in table.cells
        }
    )


def _get_annotations_zyx(table: MarkTable, scan_name: str, geometry: Geometry) -> FloatArray:
    rows = table.get_row_indices(scan_name)
    index = geometry.to_index_zyx(table.centers_lps_mm[rows])
    return np.column_stack([index, table.diameters_mm[rows]])
