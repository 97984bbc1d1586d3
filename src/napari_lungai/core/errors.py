"""Exceptions whose messages are shown to the user without a traceback."""

import errno
from pathlib import Path


class Refusal(Exception):
    """A request that cannot be carried out. The message gives the cause, then the action."""


class InvalidArgumentError(Refusal):
    """A parameter or setting is out of range, or conflicts with another."""


class InvalidFileError(Refusal):
    """A file is corrupt, truncated, or does not follow its format."""


class UnsupportedInputError(Refusal):
    """The input is well-formed, but of a kind or version that cannot be processed."""


class NotFoundError(Refusal):
    """A required file, directory, record or optional package does not exist."""


class NetworkError(Refusal):
    """A server is unreachable, rejects a request, or returns an invalid response."""


class WriteError(Refusal, OSError):
    """A file could not be written. Handlers of either base class catch it."""

    @classmethod
    def from_os_error(cls, path: Path, cause: OSError) -> "WriteError":
        """Describe `cause` as a failure to write `path`, with the same `errno`."""
        if cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            action = "free some space on its disk and in the temporary directory"
        elif cause.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            action = "allow writing to its directory, and close any program that has it open"
        else:
            action = "check the path and the disk"
        error = cls(f"{path} cannot be written ({cause.strerror}); {action}.")
        error.errno = cause.errno
        return error


class Cancelled(Exception):
    """The user stopped a job before it finished."""
