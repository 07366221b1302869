"""The VarManager's rows in the embedded home's file. A step runs inside one transaction."""

import time
from collections.abc import Callable, Sequence

from graphpool.scheduler.embedded.database import Database, transaction
from graphpool.scheduler.variables.store import Change, Result, Snapshot

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS variable_rows (
        owner TEXT, key BLOB, value BLOB NOT NULL, PRIMARY KEY (owner, key)
    ) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS session_deadlines (
        name BLOB PRIMARY KEY, deadline INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS session_deadlines_by_time ON session_deadlines (deadline)",
)
_BATCH = 500


class SqliteStore:
    def __init__(self, connection: Database) -> None:
        self._connection = connection
        with transaction(connection):
            for statement in _SCHEMA:
                connection.execute(statement)

    def run(self, step: Callable[[Snapshot, Change], Result], *, write: bool) -> Result:
        with transaction(self._connection, write=write):
            change = Change()
            result = step(_Snapshot(self._connection), change)
            self._commit(change)
        return result

    def _commit(self, change: Change) -> None:
        write = self._connection.executemany
        for table in change.dropped:
            self._connection.execute("DELETE FROM variable_rows WHERE owner = ?", (table,))
        for table, rows in change.rows.items():
            write(
                "INSERT OR REPLACE INTO variable_rows VALUES (?, ?, ?)",
                [(table, key, value) for key, value in rows.items() if value is not None],
            )
            write(
                "DELETE FROM variable_rows WHERE owner = ? AND key = ?",
                [(table, key) for key, value in rows.items() if value is None],
            )
        deadlines = change.deadlines.items()
        write(
            "INSERT OR REPLACE INTO session_deadlines VALUES (?, ?)",
            [(name, deadline) for name, deadline in deadlines if deadline is not None],
        )
        write(
            "DELETE FROM session_deadlines WHERE name = ?",
            [(name,) for name, deadline in deadlines if deadline is None],
        )


class _Snapshot:
    def __init__(self, connection: Database) -> None:
        self._connection = connection
        self.now = time.time_ns() // 1_000_000
        row = connection.execute(
            "SELECT name FROM session_deadlines WHERE deadline <= ? LIMIT 1", (self.now,)
        ).fetchone()
        self.overdue: bytes | None = row and row[0]

    def get(self, table: str, keys: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        for first in range(0, len(keys), _BATCH):
            batch = keys[first : first + _BATCH]
            marks = ",".join("?" * len(batch))
            query = f"SELECT key, value FROM variable_rows WHERE owner = ? AND key IN ({marks})"
            found.update(self._connection.execute(query, (table, *batch)))
        return list(map(found.get, keys))

    def scan(self, table: str, tag: bytes) -> dict[bytes, bytes]:
        query = "SELECT key, value FROM variable_rows WHERE owner = ? AND key >= ? AND key < ?"
        return dict(self._connection.execute(query, (table, tag, bytes([tag[0] + 1]))))
