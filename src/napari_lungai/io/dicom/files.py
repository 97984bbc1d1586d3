"""Listing and opening the files of a directory or of a zip archive, which is never extracted."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

from napari_lungai.core.errors import InvalidFileError, UnsupportedInputError

MAX_FILE_COUNT = 50_000
MAX_UNPACKED_BYTES = 32 * 10**9
_APPLE_DOUBLE_PREFIX = "._"
_PARTIAL_FILE_PREFIX = ".partial-"
_ZIP_ENCRYPTED_FLAG = 0x1


class ZipMember(NamedTuple):
    """An open zip archive and one of its entries."""

    archive: ZipFile
    info: ZipInfo


@dataclass(frozen=True, eq=False, slots=True)
class FileEntry:
    """A file on disk or in a zip archive."""

    path: str
    """The path on disk, or within the archive."""
    size_bytes: int
    zip_member: ZipMember | None = None

    @classmethod
    def from_path(cls, path: Path) -> "FileEntry":
        return cls(str(path), path.stat().st_size)

    @property
    def name(self) -> str:
        return Path(self.path).name

    @property
    def directory(self) -> Path:
        return Path(self.path).parent

    @property
    def has_dicom_suffix(self) -> bool:
        return self.path.lower().endswith((".dcm", ".ima"))

    def open_stream(self) -> IO[bytes]:
        if self.zip_member:
            return self.zip_member.archive.open(self.zip_member.info)
        return Path(self.path).open("rb")


def is_zip(path: Path) -> bool:
    """Return whether `path` is an existing file with the suffix `.zip`."""
    return path.suffix.lower() == ".zip" and path.is_file()


def list_files(path: Path, recursive: bool = True) -> list[FileEntry]:
    """List a directory or a zip archive, sorted by path and without macOS's `._*` files.

    An archive is always listed recursively.
    """
    entries = _iter_zip_files(path) if is_zip(path) else _iter_directory_files(str(path), recursive)
    files = []
    for file in entries:
        files.append(file)
        if len(files) > MAX_FILE_COUNT:
            raise UnsupportedInputError(
                f"{path.name} holds over {MAX_FILE_COUNT:,} files; open the directory of one scan."
            )
    return sorted(files, key=lambda file: file.path)


def _iter_directory_files(directory: str, recursive: bool) -> Iterator[FileEntry]:
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith((_APPLE_DOUBLE_PREFIX, _PARTIAL_FILE_PREFIX)):
                continue
            if entry.is_file():
                yield FileEntry(entry.path, entry.stat().st_size)
            elif recursive and entry.is_dir(follow_symlinks=False) and os.access(entry, os.R_OK):
                yield from _iter_directory_files(entry.path, recursive)


def _iter_zip_files(path: Path) -> Iterator[FileEntry]:
    try:
        archive = ZipFile(path)  # closed when its last `FileEntry` is garbage-collected
    except (BadZipFile, NotImplementedError, ValueError) as error:
        raise InvalidFileError(f"{path.name} is damaged or truncated; copy it again.") from error
    unpacked_bytes = sum(info.file_size for info in archive.infolist())
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise UnsupportedInputError(
            f"{path.name} unpacks to {unpacked_bytes:,} bytes, over the limit of "
            f"{MAX_UNPACKED_BYTES // 10**9} GB; zip one scan at a time."
        )
    for info in archive.infolist():
        if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise UnsupportedInputError(f"{path.name} needs a password; unpack it first.")
        is_directory = info.filename.endswith("/")
        if not is_directory and not Path(info.filename).name.startswith(_APPLE_DOUBLE_PREFIX):
            yield FileEntry(info.filename, info.file_size, ZipMember(archive, info))
