import json
import subprocess
import sys

import pandas as pd
import pytest
import SimpleITK as sitk

from napari_lungai import Refusal, export_lobes
from napari_lungai.core.geometry import reorient_volume
from napari_lungai.io.volumes.volume_files import write_volume
from support.chest_variants import paint_fissures
from support.synthetic_data import make_noise_scan

POINTS_LPS_MM = [(-70, -20, 70), (-70, -45, 0), (-70, 40, -30), (70, -20, 70), (70, 40, -30)]
"""One point in each lobe of the painted phantom, in the order of the label values."""


@pytest.fixture(scope="module")
def prone_scan_path(phantom_scan, tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "prone.nii"
    scan = paint_fissures(phantom_scan)
    write_volume(path, *reorient_volume(scan.hu, scan.geometry, (-1, 0, 0, 0, -1, 0, 0, 0, 1)))
    return path


def test_lobes_command_prone_scan_writes_labels_on_its_grid(prone_scan_path, tmp_path, run_cli):
    status, output, _ = run_cli("lobes", prone_scan_path, "--out", tmp_path, "--json")
    assert status == 0
    source = sitk.ReadImage(prone_scan_path)
    for name, expected in (("lobes", [1, 2, 3, 4, 5]), ("lungs", [1, 1, 1, 2, 2])):
        image = sitk.ReadImage(tmp_path / f"prone/{name}.nii.gz")
        assert image.IsSameImageGeometryAs(source)
        indices = map(image.TransformPhysicalPointToIndex, POINTS_LPS_MM)
        assert [image[index] for index in indices] == expected

    table = pd.read_csv(tmp_path / "prone/lobes.csv")
    assert table.drop(columns="warnings").to_dict("records") == json.loads(output)["regions"]
    statistics = sitk.LabelShapeStatisticsImageFilter()
    statistics.Execute(sitk.ReadImage(tmp_path / "prone/lobes.nii.gz"))
    expected_ml = [statistics.GetPhysicalSize(label) / 1000 for label in range(1, 6)]
    assert table["volume_ml"][:5].tolist() == pytest.approx(expected_ml, rel=0.02)


def test_export_lobes_fresh_process_does_not_import_torch(prone_scan_path, tmp_path):
    code = (
        "import sys, napari_lungai as lungai\n"
        "lungai.export_lobes(lungai.open_scan(sys.argv[1]), sys.argv[2])\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, prone_scan_path, tmp_path], check=True)
    assert (tmp_path / "prone/lobes.csv").is_file()


def test_export_lobes_scan_without_lungs_is_refused(tmp_path):
    with pytest.raises(Refusal, match="0 ml of lung, below the minimum of 250 ml"):
        export_lobes(make_noise_scan(), tmp_path / "output")
    assert not (tmp_path / "output").exists()
