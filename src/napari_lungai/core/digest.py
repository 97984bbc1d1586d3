"""SHA-256 digests of files and values."""

import hashlib
from pathlib import Path


def compute_file_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`, which is read in chunks."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_short_digest(value: object) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `repr(value)`.

    These digests are stored in files, so the formula must not change.
    """
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
