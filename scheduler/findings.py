"""What `graphpool doctor` reports, and its checks of the embedded home."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from graphpool.scheduler.database import StateError, connect, transaction
from graphpool.scheduler.local_cache import LocalCache
from graphpool.scheduler.variables import SqliteStore, VarManager


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "unknown", "warning", "failed", "unavailable"]
    """`failed` is a fault that loses or spoils work; with `unavailable`, no work gets done."""
    detail: str
    advice: str | None = None


def mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"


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
