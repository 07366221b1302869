"""Examining the embedded home: its file, its cache and the room on its disk."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from graphpool.scheduler.embedded.cache import LocalCache
from graphpool.scheduler.embedded.database import StateError, connect, transaction
from graphpool.scheduler.findings import Finding, mebibytes
from graphpool.scheduler.variables import SqliteStore, VarManager


def examine_home(folder: Path) -> Iterator[Finding]:
    try:
        with closing(connect(folder)) as database:
            with transaction(database):
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                advice = "remove it, which drops the cache and every session"
                yield Finding("state file", "failed", f"{database.path} is damaged", advice)
                return
            cache = LocalCache(database).stats()
            sessions = VarManager(SqliteStore(database)).sessions()
    except StateError as error:
        yield Finding("state file", "failed", str(error))
        return
    yield Finding("state file", "ok", f"{database.path} is intact and writable")
    used = f"{mebibytes(cache['bytes'])} of {mebibytes(cache['budget'])} used"
    yield Finding("cache", "ok", used)
    yield Finding("sessions", "ok", f"{len(sessions)} open")
    free = shutil.disk_usage(folder).free
    if free < cache["budget"] - cache["bytes"]:
        detail = f"{mebibytes(free)} free, which the cache could fill"
        yield Finding("disk", "warning", detail, "free some space, or lower GRAPHPOOL_CACHE_SIZE")
    else:
        yield Finding("disk", "ok", f"{mebibytes(free)} free")
