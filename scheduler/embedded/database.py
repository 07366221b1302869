"""The one SQLite file that holds the embedded home's cache and sessions."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphpool.graphcore.errors import InputError

FILE_NAME = "graphpool.sqlite"
FORMAT_VERSION = 1
"""Covers every table. Adding a table needs no new version; changing one does."""

_BUSY_SECONDS = 60.0

_ELSEWHERE = "or set GRAPHPOOL_HOME to another folder"
_DAMAGED = f"is damaged: remove it, which drops the cache and every session, {_ELSEWHERE}"
_READ_ONLY = f"cannot be written: check the folder's permissions, {_ELSEWHERE}"
_ADVICE = {
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: _READ_ONLY,
    sqlite3.SQLITE_PERM: _READ_ONLY,
    sqlite3.SQLITE_FULL: f"cannot grow because the disk is full: free some space, {_ELSEWHERE}",
    sqlite3.SQLITE_IOERR: f"cannot be read or written: check the disk's free space, {_ELSEWHERE}",
    sqlite3.SQLITE_BUSY: f"is kept locked by another process: end that process, {_ELSEWHERE}",
}


class StateError(InputError):
    """The folder or the file that holds the embedded state is unusable."""


class Database(sqlite3.Connection):
    """A connection that knows its file, for messages."""

    path: Path


def home_folder() -> Path:
    """`GRAPHPOOL_HOME`, or else the user's data folder."""
    if folder := os.environ.get("GRAPHPOOL_HOME"):
        return Path(folder).expanduser()
    import platformdirs

    return platformdirs.user_data_path("graphpool", appauthor=False)


def connect(folder: Path) -> Database:
    """Opens the file, creating it if need be. The connection belongs to the calling thread."""
    path = folder / FILE_NAME
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StateError(
            f"cannot create the state folder {folder}: {error.strerror}; fix that, {_ELSEWHERE}"
        ) from error
    with _explained(path):
        connection = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, factory=Database)
        connection.path = path
        try:
            _set_up(connection)
        except BaseException:
            connection.close()
            raise
    return connection


@contextmanager
def transaction(connection: Database, *, write: bool = True) -> Iterator[None]:
    """All or nothing; the file's faults become `StateError`. Writers wait for each other."""
    with _explained(connection.path), connection:
        # A reader that turns writer fails at once when it is out of date, so lock up front.
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield


def _set_up(connection: Database) -> None:
    if _version(connection) == FORMAT_VERSION:
        return
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            break
        except sqlite3.OperationalError as error:
            # SQLite does not apply the busy timeout to this switch when two processes race.
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    with transaction(connection):
        if _version(connection) == 0:
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _version(connection: Database) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise StateError(
            f"{connection.path} has format version {version}, and this graphpool reads up to "
            f"version {FORMAT_VERSION}: upgrade graphpool, {_ELSEWHERE}"
        )
    return version


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if advice := _ADVICE.get(_code(error)):
            raise StateError(f"{path} {advice}") from error
        raise


def _code(error: sqlite3.Error) -> int:
    """The primary result code. Errors that Python's module raises by itself have none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
