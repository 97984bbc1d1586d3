"""Translation of the exceptions that reading a DICOM file raises into refusals."""

import errno
import logging
import struct
import traceback
import zipfile
import zlib
from pathlib import Path

from napari_lungai.core.errors import InvalidFileError, Refusal
from napari_lungai.io.dicom.files import FileEntry

logger = logging.getLogger(__name__)

# pydicom decodes lazily, so a missing or malformed element surfaces in the caller's code, as one
# of the built-in types: for example, AttributeError if it is absent and TypeError if it is empty.
_MALFORMED_DATA_ERRORS = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
_PARSER_PACKAGES = frozenset({"pydicom", "highdicom", "zipfile"})


def build_damaged_file_error(file: FileEntry) -> InvalidFileError:
    """Return the refusal for a DICOM file whose content is invalid or incomplete."""
    return InvalidFileError(
        f"The DICOM file {file.name} is damaged or truncated; copy the scan again."
    )


def translate_read_error(error: Exception, file: FileEntry) -> Refusal | None:
    """Return the refusal that explains `error`, or None if it is not caused by reading `file`."""
    if isinstance(error, PermissionError):
        return None
    # The exception's message is not logged, because it can quote a tag's value or a path.
    location = traceback.extract_tb(error.__traceback__)[-1]
    logger.debug(
        "%s at %s:%s while reading a DICOM file of %d bytes",
        type(error).__name__,
        Path(location.filename).name,
        location.lineno,
        file.size_bytes,
    )
    if isinstance(error, MemoryError):
        return Refusal(
            f"The DICOM file {file.name} does not fit in memory, or has an invalid length field; "
            "close other programs, or copy the scan again."
        )
    # An invalid offset in a file makes `seek` fail with EINVAL.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return Refusal(
            f"The DICOM file {file.name} cannot be read ({error.strerror}); "
            "check the disk or the network share."
        )
    if isinstance(error, _MALFORMED_DATA_ERRORS) or _is_raised_by_parser(error):
        return build_damaged_file_error(file)
    return None


def _is_raised_by_parser(error: Exception) -> bool:
    """Return whether `error` passed through a parser, whose decoders raise many unrelated types."""
    return any(
        frame.f_globals.get("__name__", "").partition(".")[0] in _PARSER_PACKAGES
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
