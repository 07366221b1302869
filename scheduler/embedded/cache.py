"""The embedded home's cache: blobs under the digest of their input, within a size budget."""

import os
import time
from collections.abc import Iterable, Mapping

from graphpool.graphcore.errors import BlobError
from graphpool.graphcore.quantities import parse_size
from graphpool.proto.framing import seal, unseal
from graphpool.scheduler.embedded.database import Database, transaction
from graphpool.scheduler.embedded.history import forget_units

DEFAULT_BUDGET = "1GiB"

_KIND, _VERSION = "cache entry", 1

# Uses are recorded apart from the blobs, since SQLite rewrites a whole row to change one column.
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS cache_blobs (key TEXT PRIMARY KEY, blob BLOB NOT NULL)",
    """CREATE TABLE IF NOT EXISTS cache_uses
       (key TEXT PRIMARY KEY, size INTEGER NOT NULL, used INTEGER NOT NULL) WITHOUT ROWID""",
)
_PAST_THE_BUDGET = """
    SELECT key FROM (SELECT key, SUM(size) OVER (ORDER BY used DESC, key) AS kept FROM cache_uses)
    WHERE kept > ?
"""


class LocalCache:
    """Safe to share between processes. The entries used longest ago go first."""

    def __init__(self, database: Database, budget: int | None = None) -> None:
        self._database = database
        setting = os.environ.get("GRAPHPOOL_CACHE_SIZE") or DEFAULT_BUDGET
        self._budget = parse_size(setting) if budget is None else budget
        with transaction(database):
            for statement in _SCHEMA:
                database.execute(statement)

    def get(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The entries that are there. A damaged one is a miss."""
        found = {}
        with transaction(self._database):
            for key in keys:
                query = self._database.execute("SELECT blob FROM cache_blobs WHERE key = ?", (key,))
                for (entry,) in query.fetchall():
                    if (blob := _unwrapped(entry)) is not None:
                        found[key] = blob
            now = time.time_ns()
            self._database.executemany(
                "UPDATE cache_uses SET used = ? WHERE key = ?", [(now, key) for key in found]
            )
        return found

    def put(self, blobs: Mapping[str, bytes]) -> None:
        entries = [(key, seal(_KIND, _VERSION, blob)) for key, blob in blobs.items()]
        entries = [(key, entry) for key, entry in entries if len(entry) <= self._budget]
        now = time.time_ns()
        uses = [(key, len(entry), now) for key, entry in entries]
        database = self._database
        with transaction(database):
            database.executemany("INSERT OR REPLACE INTO cache_blobs VALUES (?, ?)", entries)
            database.executemany("INSERT OR REPLACE INTO cache_uses VALUES (?, ?, ?)", uses)
            (total,) = database.execute("SELECT TOTAL(size) FROM cache_uses").fetchone()
            if total > self._budget:
                evicted = database.execute(_PAST_THE_BUDGET, (self._budget,)).fetchall()
                database.executemany("DELETE FROM cache_blobs WHERE key = ?", evicted)
                database.executemany("DELETE FROM cache_uses WHERE key = ?", evicted)

    def stats(self) -> dict[str, int]:
        with transaction(self._database, write=False):
            query = self._database.execute("SELECT COUNT(*), TOTAL(size) FROM cache_uses")
            entries, size = query.fetchone()
        return {"entries": entries, "bytes": int(size), "budget": self._budget}

    def clear(self) -> None:
        with transaction(self._database):
            self._database.execute("DELETE FROM cache_blobs")
            self._database.execute("DELETE FROM cache_uses")
            forget_units(self._database)


def _unwrapped(entry: object) -> bytes | None:
    try:
        return unseal(_KIND, _VERSION, entry)[1] if isinstance(entry, bytes) else None
    except BlobError:
        return None
