import numpy as np
import pytest

from napari_lungai.core.errors import Refusal
from napari_lungai.core.geometry import Geometry
from napari_lungai.io.tables.table import write_table
from napari_lungai.io.volumes.volume_files import write_volume
from napari_lungai.reader_study.external_reference import ExternalReference
from napari_lungai.reader_study.protocol import StudyProtocol
from napari_lungai.reader_study.reference_standard import ReferenceStandard
from napari_lungai.reader_study.setup.study_builder import create_reader_study
from support.study_factory import UNAIDED_ARM, make_study
from support.synthetic_data import NODULE_CENTERS_LPS_MM, make_analysis

# Centred on the origin, so that a RAS position is inside the scan too.
CENTERED_GRID = Geometry((61, 61, 21), (1.0, 1.0, 1.0), (-30.0, -30.0, 0.0))
LPS, RAS = (15, 10, 10), (-15, -10, 10)


def write_reference(directory, rows):
    columns = ("seriesuid", "coordX", "coordY", "coordZ", "diameter_mm")
    write_table(directory / "truth.csv", columns, ((name, *center, 8) for name, center in rows))
    return str(directory / "truth.csv")


def create_study(directory, rows, with_model=False):
    """Set up a study of the scans a, b and c, each with a nodule at `LPS` in aerated lung."""
    (directory / "ct").mkdir(exist_ok=True)
    points = CENTERED_GRID.to_lps_mm(np.moveaxis(np.indices(CENTERED_GRID.shape_zyx), 0, -1))
    for seed, name in enumerate("abc"):
        hu = np.random.default_rng(seed).integers(-1000, -800, CENTERED_GRID.shape_zyx, np.int16)
        hu[np.linalg.norm(points - LPS, axis=-1) < 4] = 30
        write_volume(directory / f"ct/{name}.nii.gz", hu, CENTERED_GRID)
    values = {"scans": "ct", "readers": ["A"], "arms": [UNAIDED_ARM], "model": with_model}
    values["truth"] = {"reference": write_reference(directory, rows)}
    return create_reader_study(
        StudyProtocol.model_validate(values),
        directory,
        directory / "study",
        lambda scan, _: make_analysis(scan, [LPS]),
    )


def test_set_up_names_with_volume_suffixes_keep_their_nodules(tmp_path):
    study = create_study(tmp_path, [("a", LPS), ("b.nii.gz", LPS), ("c.mhd", LPS), ("d", RAS)])
    assert sorted(ExternalReference.from_directory(study.directory).nodules.scan_names) == sorted(
        study.cases
    )


def test_set_up_ras_reference_without_model_is_refused_until_corrected(tmp_path):
    with pytest.raises(Refusal, match="only when read as RAS, first in scan a"):
        create_study(tmp_path, [("a", RAS), ("b", RAS)])
    study = create_study(tmp_path, [("a", LPS), ("b", LPS)])
    assert len(ExternalReference.from_directory(study.directory).nodules.scan_names) == 2


def test_set_up_one_ras_row_on_a_model_finding_is_refused(tmp_path):
    with pytest.raises(Refusal, match="first in scan c, so one of them has RAS"):
        create_study(tmp_path, [("a", LPS), ("b", LPS), ("c", RAS)], with_model=True)


def test_set_up_nodule_outside_its_scan_is_refused(tmp_path):
    with pytest.raises(Refusal, match=r"\(256, 300, 40\) is outside scan b; give its centre"):
        create_study(tmp_path, [("a", LPS), ("b", (256, 300, 40))])


def test_truth_ras_reference_option_is_refused(tmp_path):
    study = make_study(tmp_path)
    path = write_reference(tmp_path, [("1.2.770", NODULE_CENTERS_LPS_MM[0] * (-1, -1, 1))])
    with pytest.raises(Refusal, match=r"outside scan 1\.2\.770; negate coordX and coordY"):
        ReferenceStandard.from_study(study, reference=path)


def test_set_up_dicom_scan_named_by_its_directory_is_refused(tmp_path):
    path = write_reference(
        tmp_path, [("1.2.770", NODULE_CENTERS_LPS_MM[0]), ("Zyxwv1", NODULE_CENTERS_LPS_MM[0])]
    )
    with pytest.raises(Refusal, match=r"rows for Zyxwv1, but the seriesuid .* is 1\.2\.771"):
        make_study(tmp_path, truth={"reference": path})
