"""Comparison keys that recognize one name or ID in its different spellings."""

import re
import unicodedata

_INTEGER_PATTERN = re.compile(r"(\d+)(?:[.,]0)?")
_FILE_EXTENSION_PATTERN = re.compile(
    r"(\.(nii|gz|mh[ad]|z?raw|nrrd|nhdr|zip|dcm|np[yz]|hdr|img))+$"
)
_SEPARATOR_PATTERN = re.compile(r"[\s_\N{HYPHEN}-\N{EM DASH}-]+")


def normalize_category(text: str) -> str:
    """Remove differences of letter case, Unicode form, whitespace and trailing periods."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words).rstrip(".")


def normalize_identifier(text: str) -> str:
    """Return the key shared by all spellings of an ID.

    Extends `normalize_category` to integers: a spreadsheet turns 007 into 7, and pandas into 7.0.
    """
    key = normalize_category(text)
    integer_match = _INTEGER_PATTERN.fullmatch(key)
    if integer_match is None:
        return key
    return integer_match[1].lstrip("0") or "0"


def normalize_scan_name(name: str) -> str:
    """Return the key shared by all spellings of a scan name.

    Extends `normalize_identifier` to IDs that are also file names: the image file extension, the
    kind of word separator and leading zeros are ignored.
    """
    stem = _FILE_EXTENSION_PATTERN.sub("", normalize_category(name))
    return _SEPARATOR_PATTERN.sub("-", normalize_identifier(stem)).lstrip("0")
