import shutil

import numpy as np
import pytest

from napari_lungai import Refusal
from napari_lungai.models.inputs.sampling import IsotropicVolume
from napari_lungai.training.data.segmentation_examples import SegmentationExample
from napari_lungai.training.data.segmentation_sources import (
    ImageMaskPaths,
    SegmentationSplits,
    _infer_patient_id,
    load_directory_examples,
)
from support.synthetic_data import make_noise_scan, write_dicom_slices


@pytest.mark.parametrize(
    ("row", "cause"),
    [("elsewhere,p1,test", "patient p1 in two splits"), ("a,p3,test", "image a two patients")],
)
def test_load_directory_examples_conflicting_test_row_is_refused(tmp_path, row, cause):
    paths = ImageMaskPaths(tmp_path / "images", tmp_path / "masks", tmp_path / "patients.csv")
    for directory in (paths.image_directory, paths.mask_directory):
        directory.mkdir()
        for name in "ab":
            (directory / f"{name}.nii.gz").touch()
    paths.patient_table_path.write_text(
        f"seriesuid,patient_id,split\na,p1,train\nb,p2,val\n{row}\n"
    )
    with pytest.raises(Refusal, match=cause):
        load_directory_examples(paths, models=None)


def test_infer_patient_id_zip_equals_directory(tmp_path):
    write_dicom_slices(tmp_path / "scan1", make_noise_scan().hu, PatientID="P7")
    shutil.make_archive(tmp_path / "scan2", "zip", tmp_path / "scan1")
    assert _infer_patient_id("scan1", tmp_path / "scan1") == "P7"
    assert _infer_patient_id("scan2", tmp_path / "scan2.zip") == "P7"


def test_splits_fingerprint_other_images_same_masks_differs():
    def compute_fingerprint(seed):
        volume = IsotropicVolume.from_scan(make_noise_scan(seed))
        example = SegmentationExample(
            "p1", volume, np.zeros(3), 5.0, np.ones_like(volume.quantized_hu)
        )
        return SegmentationSplits([example], [], [example]).fingerprint

    assert compute_fingerprint(0) == compute_fingerprint(0) != compute_fingerprint(1)
