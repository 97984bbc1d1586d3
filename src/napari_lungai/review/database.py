"""The SQLite file of an event store: its schema, durability, spare copy and recovery."""

import logging
import os
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from napari_lungai.core.errors import InvalidFileError, Refusal, UnsupportedInputError
from napari_lungai.core.filesystem.atomic_write import create_directory, write_atomically

logger = logging.getLogger(__name__)

STORE_FORMAT_VERSION = 1
# Ids count within a scan, so that its events are the same in every copy of the file.
_SCHEMA_STATEMENTS = (
    """CREATE TABLE events (
        id INTEGER NOT NULL, time TEXT NOT NULL, reader TEXT NOT NULL,
        scan TEXT NOT NULL, kind TEXT NOT NULL, data TEXT NOT NULL, UNIQUE (scan, id)
    )""",
    f"PRAGMA user_version = {STORE_FORMAT_VERSION}",
)
_COPY_TO_BACKUP = (
    "INSERT INTO spare.events SELECT * FROM main.events WHERE scan = :scan AND "
    "id > (SELECT coalesce(max(id), 0) FROM spare.events WHERE scan = :scan)"
)
_SQLITE_DEFAULT_MODE = 0o644
_PRIMARY_ERROR_CODE_MASK = 0xFF
_SQLITE_MAGIC = b"SQLite format 3\0"
_HINTS_BY_ERROR_CODE = {
    sqlite3.SQLITE_FULL: "the disk is full, so free some space",
    sqlite3.SQLITE_IOERR: "the disk is full or out of reach, so free some space or reconnect it",
    sqlite3.SQLITE_READONLY: "the folder is read-only, so allow writing or copy it elsewhere",
    sqlite3.SQLITE_CANTOPEN: "the folder is read-only or gone, so allow writing or reconnect it",
    sqlite3.SQLITE_BUSY: "another program holds the file, so close that",
    sqlite3.SQLITE_NOTADB: "move that file away, so that its spare copy takes its place",
}


class _TruncatedStoreError(Exception):
    """The database file is incomplete, although SQLite opens it without an error."""


@dataclass(frozen=True)
class EventDatabase:
    """The database at `path`, and a spare copy beside it that replaces it if it is truncated."""

    path: Path

    @property
    def backup_path(self) -> Path:
        return self.path.with_suffix(".spare")

    @contextmanager
    def open_write_transaction(self) -> Iterator[sqlite3.Connection]:
        """Take the write lock and create the schema if necessary. The caller commits."""
        for path in (self.path, self.backup_path):
            _upgrade_permissions(path)
        with self.open_transaction("BEGIN IMMEDIATE") as (connection, has_schema):
            if not has_schema:
                for statement in _SCHEMA_STATEMENTS:
                    connection.execute(statement)
            yield connection

    @contextmanager
    def open_transaction(self, begin_statement: str) -> Iterator[tuple[sqlite3.Connection, bool]]:
        """Yield a connection after `begin_statement`, and whether the schema exists.

        Database and I/O errors are raised as `Refusal`, after restoring a truncated file.
        """
        try:
            create_directory(self.path.parent)
            _create_database_file(self.path)
            try:
                with closing(_open_database(self.path)) as connection:
                    connection.execute(begin_statement)
                    yield connection, self._has_schema(connection)
            except (_TruncatedStoreError, sqlite3.DatabaseError) as error:
                if not self._is_truncation_error(error):
                    raise
                raise self._restore_from_backup() from error
        except (sqlite3.Error, OSError) as error:
            raise Refusal(
                f"Decisions cannot be read from or saved in {self.path} ({error}); "
                f"{self._get_error_hint(error)}, then try again."
            ) from error

    def is_backup_stale(self) -> bool:
        """Return whether the spare copy is missing or older than the database."""
        if not self.backup_path.exists():
            return True
        return self.backup_path.stat().st_mtime < self.path.stat().st_mtime

    def append_to_backup(self, connection: sqlite3.Connection, fingerprint: str) -> bool:
        """Copy all of a scan's events that the spare lacks, and return whether that succeeded."""
        try:
            if _has_partial_page(self.backup_path, connection):
                return False
            connection.execute("ATTACH ? AS spare", (str(self.backup_path),))
            try:
                # A power loss may roll the spare back by one commit, but not corrupt it.
                connection.execute("PRAGMA spare.synchronous = NORMAL")
                connection.execute(_COPY_TO_BACKUP, {"scan": fingerprint})
            finally:
                connection.execute("DETACH spare")  # Windows cannot replace an open file
        except (sqlite3.Error, OSError) as error:
            logger.debug("Appending to the spare copy failed with %s", type(error).__name__)
            return False
        return True

    def rewrite_backup(self, connection: sqlite3.Connection) -> None:
        """Replace the spare copy. A failure is only logged, as the events are committed."""
        try:
            with write_atomically(self.backup_path) as temporary_path:
                _create_database_file(temporary_path)
                with closing(sqlite3.connect(temporary_path)) as backup:
                    backup.execute("PRAGMA journal_mode = OFF")  # the rename makes it atomic
                    connection.backup(backup)
                self.backup_path.with_suffix(".spare-journal").unlink(missing_ok=True)
        except (sqlite3.Error, OSError) as error:
            logger.info("Rewriting the spare copy failed with %s", type(error).__name__)

    def _get_error_hint(self, error: Exception) -> str:
        error_code = _get_sqlite_error_code(error)
        if error_code == sqlite3.SQLITE_READONLY and os.access(self.path.parent, os.W_OK):
            return "this account may not write that file, so have its owner run chmod g+w on it"
        default = "check that the disk has room and that the folder is not read-only"
        return _HINTS_BY_ERROR_CODE.get(error_code, default)

    def _has_schema(self, connection: sqlite3.Connection) -> bool:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > STORE_FORMAT_VERSION:
            raise UnsupportedInputError(
                f"{self.path} has format {version}, from a newer napari-lungai; this version "
                f"reads up to {STORE_FORMAT_VERSION}, so upgrade to open it."
            )
        # SQLite treats an emptied file as a new one, and reads a partial last page as zeros.
        was_emptied = not version and self.backup_path.exists()
        if was_emptied or (version and _has_partial_page(self.path, connection)):
            raise _TruncatedStoreError
        return bool(version)

    def _is_truncation_error(self, error: Exception) -> bool:
        if _get_sqlite_error_code(error) == sqlite3.SQLITE_NOTADB:
            with self.path.open("rb") as file:
                return _SQLITE_MAGIC.startswith(file.read(len(_SQLITE_MAGIC)))
        return (
            isinstance(error, _TruncatedStoreError)
            or _get_sqlite_error_code(error) == sqlite3.SQLITE_CORRUPT
        )

    def _restore_from_backup(self) -> Refusal:
        """Replace the database with its spare copy if possible, and return the error to raise."""
        if not self._is_backup_intact():
            return InvalidFileError(
                f"{self.path} is cut short or damaged and has no whole spare copy; "
                "copy both files again from where they came from, or from a backup."
            )
        damaged_path = self.path.with_suffix(f".damaged-{datetime.now(UTC):%Y%m%d-%H%M%S}")
        logger.info("Restoring a truncated event store from its spare copy")
        with write_atomically(damaged_path) as temporary_path:
            shutil.copyfile(self.path, temporary_path)
        with write_atomically(self.path) as temporary_path:
            shutil.copyfile(self.backup_path, temporary_path)
        return InvalidFileError(
            f"{self.path} was cut short or damaged, and its decisions have been restored from "
            "the spare copy; try again."
        )

    def _is_backup_intact(self) -> bool:
        if not self.backup_path.exists():
            return False
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(self.backup_path)) as spare:
            (version,) = spare.execute("PRAGMA user_version").fetchone()
            if version and not _has_partial_page(self.backup_path, spare):
                return bool(spare.execute("PRAGMA quick_check").fetchone() == ("ok",))
        return False


def _open_database(path: Path) -> sqlite3.Connection:
    """Connect so that a commit survives a power loss."""
    connection = sqlite3.connect(path, isolation_level=None)
    try:
        # Deleting the journal is the commit; only EXTRA syncs the directory afterwards.
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute("PRAGMA fullfsync = ON")  # macOS: flush the drive's cache too
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _create_database_file(path: Path) -> None:
    """Create `path` with the umask's mode; SQLite would deny the group write permission."""
    # An existing file is not opened: closing it would release this process's POSIX locks.
    with suppress(OSError):  # SQLite reports any failure when it connects
        path.touch(exist_ok=False)


def _upgrade_permissions(path: Path) -> None:
    """Let the group write a file that has SQLite's default mode, if it may replace it anyway."""
    with suppress(OSError):  # only the owner may change the mode
        status = path.stat()
        directory_status = path.parent.stat()
        if (
            stat.S_IMODE(status.st_mode) == _SQLITE_DEFAULT_MODE
            and status.st_gid == directory_status.st_gid
            and directory_status.st_mode & (stat.S_IWGRP | stat.S_ISVTX) == stat.S_IWGRP
        ):
            path.chmod(_SQLITE_DEFAULT_MODE | stat.S_IWGRP)


def _has_partial_page(path: Path, connection: sqlite3.Connection) -> bool:
    file_size = path.stat().st_size
    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    return bool(file_size % page_size)


def _get_sqlite_error_code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & _PRIMARY_ERROR_CODE_MASK
