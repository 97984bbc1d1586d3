import re

import pytest
from pypdf import PdfReader

from napari_lungai import Review, segment_lobes, write_report
from support.chest_variants import crop_field_of_view
from support.synthetic_data import make_noise_scan


def render_report(scan, path):
    review = Review(scan)
    review.sign(nothing_found=True)
    write_report(review, path)
    if path.suffix == ".pdf":
        return " ".join(page.extract_text() for page in PdfReader(path).pages)
    return re.sub(r"<[^>]*>", " ", path.read_text("utf-8"))


@pytest.mark.parametrize("file_name", ["report.html", "report.pdf", "report.txt"])
def test_report_narrow_field_lists_lobes_and_coverage(phantom_scan, tmp_path, file_name):
    scan, _ = crop_field_of_view(phantom_scan, (0, 0, 0), 200, None)
    text = render_report(scan, tmp_path / file_name)
    rows = segment_lobes(scan).measurements.list_rows()
    assert len(rows) == 8
    for row in rows:
        assert re.search(rf"{row.name}:?\s+{row.volume_ml:.0f} ml,?\s+0\.0 %", text)
    assert "cuts off part of the lungs at the sides" in text


def test_report_scan_without_lungs_omits_measurements(tmp_path):
    assert "LUNG MEASUREMENTS" not in render_report(make_noise_scan(), tmp_path / "report.txt")
