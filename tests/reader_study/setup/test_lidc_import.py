import numpy as np
import pytest

from napari_lungai.reader_study.analysis.nodule_labels import read_labeled_nodules
from napari_lungai.reader_study.locked_reads import load_locked_reads
from napari_lungai.reader_study.reference_standard import ReferenceStandard
from napari_lungai.reader_study.study import ReaderStudy
from support.study_factory import write_scans
from support.synthetic_data import SCAN_GEOMETRY


def make_roi_xml(z, points, inclusion="TRUE"):
    edges = "".join(
        f"<edgeMap><xCoord>{x}</xCoord><yCoord>{y}</yCoord></edgeMap>" for x, y in points
    )
    position = f"<imageZposition>{SCAN_GEOMETRY.to_lps_mm([z, 0, 0])[2]}</imageZposition>"
    return f"<roi>{position}<inclusion>{inclusion}</inclusion>{edges}</roi>"


def make_contour(low, high):
    side = range(low, high)
    half = [(x, low) for x in side] + [(high, y) for y in side]
    return half + [(low + high - x, low + high - y) for x, y in half]


def make_session_xml(malignancy):
    rated = f"<characteristics><malignancy>{malignancy}</malignancy></characteristics>"
    outline = (
        make_roi_xml(5, make_contour(10, 20))
        + make_roi_xml(6, make_contour(10, 20))
        + make_roi_xml(6, make_contour(14, 16), "FALSE")
    )
    return (
        f"<readingSession><unblindedReadNodule>{rated}{outline}</unblindedReadNodule>"
        f"<unblindedReadNodule>{make_roi_xml(15, [(40, 30)])}</unblindedReadNodule>"
        "</readingSession>"
    )


NON_NODULE = (
    "<readingSession><nonNodule><imageZposition>-270.0</imageZposition>"
    "<locus><xCoord>5</xCoord><yCoord>5</yCoord></locus></nonNodule></readingSession>"
)
XML = (
    '<LidcReadMessage xmlns="http://www.nih.gov"><ResponseHeader>'
    "<SeriesInstanceUid>1.2.770</SeriesInstanceUid></ResponseHeader>"
    f"{make_session_xml(2)}{make_session_xml(4)}{make_session_xml(5)}{NON_NODULE}</LidcReadMessage>"
)


def run_import(lungai, directory, xml):
    write_scans(directory / "ct", 2)
    (directory / "ct/Zyxwv0/069.xml").write_text(xml)
    return lungai(
        "study", "import-lidc", directory / "ct", "--out", directory / "study", "--no-model"
    )


def test_import_lidc_gives_four_readers_and_luna16_reference(run_cli, tmp_path):
    status, _, error = run_import(run_cli, tmp_path, XML)
    assert (status, "No XML file annotates 1.2.771" in error) == (0, True)
    study = ReaderStudy.from_directory(tmp_path / "study")
    (reads,) = filter(None, load_locked_reads(study).values())
    assert len(reads) == 4
    assert reads[0].marks[0].volume_mm3 == pytest.approx(
        (81 + 81 - 9) * SCAN_GEOMETRY.voxel_volume_mm3
    )
    lesions = ReferenceStandard.from_study(study).lesions_by_case[reads[0].case]
    assert [lesion.reference_class for lesion in lesions] == ["nodule", "excluded", "excluded"]
    assert np.rint(SCAN_GEOMETRY.to_index_zyx(lesions[2].center_lps_mm)).tolist() == [15, 30, 40]
    assert [nodule.label for nodule in read_labeled_nodules(study.directory, "malignancy")] == [4]


@pytest.mark.parametrize(
    ("xml", "message"),
    [(XML[:-40], "cut short"), (XML.replace(">40<", ">400<"), "off its scan"), ("<a/>", "none of")],
)
def test_import_lidc_corrupt_xml_is_refused(run_cli, tmp_path, xml, message):
    status, _, error = run_import(run_cli, tmp_path, xml)
    assert (status, message in error) == (2, True)
    assert not (tmp_path / "study/study.json").exists()
