"""A worker's side of the ledger: claiming tasks, reading their inputs and committing results."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from graphpool.graphcore.errors import BlobError, PoolError, error_kind
from graphpool.proto.compiling import UnitResult
from graphpool.proto.pool import Reservation, StoredLayout
from graphpool.scheduler.pool import blobs
from graphpool.scheduler.pool.ledger import Ledger

# Lua's stack bounds the arguments of one call, and a long call would hold up all of Redis.
_UNITS_PER_CALL = 200
_BYTES_PER_CALL = 4 << 20


class InputLostError(Exception):
    """A blob is missing or damaged, and can be made again."""


@dataclass(frozen=True)
class Task:
    """A leased task. Each write presents the token, and does nothing once the lease is lost."""

    ledger: Ledger
    token: str
    name: str
    """`kind:subject`, with `~submission` appended if it may use no earlier results."""
    jobs: Sequence[str] = field(compare=False)
    """The ids that users know, of the oldest few jobs that wait for it."""
    inputs: Sequence[bytes | None] = field(compare=False, repr=False)
    """What came with the lease: a small unit, or a submission's job and reservation."""
    started: float = field(default_factory=time.monotonic, compare=False)

    def starting_now(self) -> Self:
        """The tasks of one message are leased together, and run one after another."""
        return replace(self, started=time.monotonic())

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    @property
    def subject(self) -> str:
        return self.name.partition(":")[2]

    @property
    def content(self) -> str:
        """`code.digest` of the job or the unit."""
        return self.subject.partition("~")[0]

    def job(self) -> bytes:
        job = blobs.read(self.ledger, f"job:{self.content}")
        if job is None:
            raise PoolError("the uploaded job was damaged or deleted in Redis: submit it again")
        return job

    def unit(self) -> bytes:
        name = f"unit:{self.content}"
        match self.inputs:
            case [bytes(stored)]:
                unit = blobs.complete(self.ledger, name, stored)
            case _:
                unit = blobs.read(self.ledger, name)
        if unit is None:
            raise InputLostError(self.name)
        return unit

    def layout_and_results(self) -> tuple[bytes, dict[str, bytes]]:
        stored = StoredLayout.decode(self._read([f"layout:{self.subject}"])[0])
        code = self.content.partition(".")[0]
        results = self._read([f"compiled:{code}.{key}" for key in stored.units])
        return stored.layout, dict(zip(stored.units, results, strict=True))

    def reservation(self) -> tuple[str, Reservation]:
        """With the `code.digest` of the job whose requests it is for."""
        match self.inputs:
            case [bytes(job), bytes(reservation)]:
                return job.decode().partition("~")[0], Reservation.decode(reservation)
        raise InputLostError(self.name)

    def requests(self, job: str) -> bytes:
        return self._read([f"requests:{job}"])[0]

    def commit_prepare(self, layout: bytes, units: Mapping[str, bytes]) -> None:
        later = len(units)
        for group in _groups(units):
            later -= len(group) // 2
            self._call("add_units", later, *group)
        stored = StoredLayout(layout=layout, units=tuple(units))
        self._commit("commit_prepare", blobs.wrap(stored.encode()))

    def commit_unit(self, result: bytes) -> None:
        line, keys, failed = "", "", False
        with suppress(BlobError):  # It is for link to refuse a result.
            decoded = UnitResult.decode(result)
            failed = decoded.failure is not None
            if summary := decoded.summary:
                line = summary.fingerprint.as_line()
                keys = " ".join(summary.fingerprint.filed_under)
        self._commit("commit_unit", blobs.wrap(result), int(failed), line, keys)

    def commit_link(self, result: bytes, requests: bytes) -> None:
        self._commit("commit_link", blobs.wrap(result), blobs.wrap(requests))

    def commit_reserve(self, grant: bytes) -> None:
        self._commit("commit_reserve", grant)

    def fail(self, error: Exception) -> None:
        """Fails everything that waits for this task. Failures are never cached."""
        self._call("fail", error_kind(error), str(error).encode(errors="backslashreplace"))

    def redo(self) -> None:
        self._call("redo")

    def _commit(self, operation: str, *arguments: str | bytes | int) -> None:
        self._call(operation, round(1000 * (time.monotonic() - self.started)), *arguments)

    def _call(self, operation: str, *arguments: str | bytes | int) -> None:
        self.ledger.call(operation, self.token, self.name, *arguments)

    def _read(self, names: Sequence[str]) -> list[bytes]:
        # All are read, so that one pass discards every damaged blob.
        found = [blob for blob in blobs.read_many(self.ledger, names) if blob is not None]
        if len(found) < len(names):
            raise InputLostError(self.name)
        return found


def claim(ledger: Ledger, token: str, worker: str, names: Sequence[str]) -> list[Task]:
    """Leases those of a message's tasks that are still queued. They must be run in order."""
    return [
        Task(ledger, token, name.decode(), [id_.decode() for id_ in ids], inputs)
        for name, ids, inputs in ledger.call("claim", token, worker, *names)
    ]


def abort(ledger: Ledger, token: str, names: Sequence[str], cause: str | None) -> None:
    """Queues an attempt's unfinished tasks again, each alone. `cause` counts against the first."""
    ledger.call("abort", token, cause or "", *names)


def _groups(units: Mapping[str, bytes]) -> Iterator[list[str | bytes]]:
    group: list[str | bytes] = []
    size = 0
    for key, unit in units.items():
        group += key, blobs.wrap(unit)
        size += len(unit)
        if len(group) == 2 * _UNITS_PER_CALL or size >= _BYTES_PER_CALL:
            yield group
            group, size = [], 0
    if group:
        yield group
