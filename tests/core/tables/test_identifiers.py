import pytest

from napari_lungai.core.tables.identifiers import normalize_identifier, normalize_scan_name

EQUIVALENT_IDENTIFIERS = [
    ("007", "7"),
    ("7.0", "7"),
    ("7,0", "007"),
    ("00", "0"),
    (" P  1.", "p 1"),
]


@pytest.mark.parametrize(("first", "second"), EQUIVALENT_IDENTIFIERS)
def test_normalize_identifier_two_spellings_returns_same_key(first, second):
    assert normalize_identifier(first) == normalize_identifier(second)


@pytest.mark.parametrize(("first", "second"), [("70", "7"), ("1.10", "1.1"), ("a_1", "a-1")])
def test_normalize_identifier_different_ids_returns_different_keys(first, second):
    assert normalize_identifier(first) != normalize_identifier(second)


@pytest.mark.parametrize(
    ("first", "second"), [*EQUIVALENT_IDENTIFIERS, ("Case_1.nii.gz", "case-1"), ("010.mhd", "10.0")]
)
def test_normalize_scan_name_two_spellings_returns_same_key(first, second):
    assert normalize_scan_name(first) == normalize_scan_name(second)


def test_normalize_scan_name_different_uids_returns_different_keys():
    assert normalize_scan_name("1.2.3") != normalize_scan_name("1.2.3.0")
