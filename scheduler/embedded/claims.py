"""Telling the other processes that share a cache what is being compiled, so that they wait for it.

A claim is a lock on one byte of an empty file. The system drops it when its process ends, however
that happens, and a copy of the folder holds none. Claims only save work: wherever one cannot be
had, as between threads or on a file system without locks, the work is done twice.
"""

import errno
import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

FILE_NAME = "graphpool.lock"

_PATIENCE_SECONDS = 60.0
"""In all. The holder may have been suspended."""
_POLL_SECONDS = 0.01


class Claims:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, every claim is granted and nobody is told."""
        self._file: int | None = None
        self._patience = _PATIENCE_SECONDS
        if folder is not None:
            with suppress(OSError):
                self._file = os.open(folder / FILE_NAME, os.O_RDWR | os.O_CREAT, 0o666)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def take(self, key: str) -> bool:
        """False if another process has it."""
        return self._lock(key, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def wait_for(self, key: str, meanwhile: Callable[[], None]) -> None:
        """Takes it, unless patience runs out first."""
        while not self.take(key) and self._patience > 0:
            meanwhile()
            time.sleep(_POLL_SECONDS)
            self._patience -= _POLL_SECONDS

    def release(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._lock(key, fcntl.LOCK_UN)

    def _lock(self, key: str, command: int) -> bool:
        try:
            if self._file is not None:
                fcntl.lockf(self._file, command, 1, zlib.crc32(key.encode()))
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.EACCES)
        return True
