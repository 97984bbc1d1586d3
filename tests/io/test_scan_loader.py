import pytest

from napari_lungai import Refusal
from napari_lungai.io.scan_loader import ScanPathsByName


def test_scan_paths_by_name_ambiguous_name_is_refused_and_others_resolve(tmp_path):
    for name in ("a.nrrd", "a.nii.gz", "b.mhd", "b.raw", "._b.mhd", "c.zip", "d.zip"):
        (tmp_path / name).touch()
    (tmp_path / "c").mkdir()
    scans = ScanPathsByName(tmp_path)
    assert sorted(scans) == ["a", "b", "c", "d"]
    assert [scans[name].name for name in "bcd"] == ["b.mhd", "c", "d.zip"]
    with pytest.raises(Refusal, match=r"a\.nii\.gz and a\.nrrd"):
        scans["a"]
