"""The embedded home: the same stages as on a pool, on this machine, with state in SQLite."""

import logging
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from graphpool.graphcore.errors import PoolError
from graphpool.proto.compiling import Compiled, UnitResult
from graphpool.proto.framing import content_key
from graphpool.proto.variables import Requests
from graphpool.scheduler.database import StateError, connect, home_folder
from graphpool.scheduler.home import OnProgress, Outcome, Progress, Ticket
from graphpool.scheduler.local_cache import LocalCache
from graphpool.scheduler.variables import SqliteStore, VarManager, reserve_private

_log = logging.getLogger("graphpool")


def run_embedded(
    job: bytes, ticket: Ticket, *, workers: int = 1, on_progress: OnProgress | None = None
) -> Outcome:
    with ExitStack() as resources:
        return _Run(ticket, workers, on_progress, resources).finish(job)


class _Run:
    def __init__(
        self, ticket: Ticket, workers: int, on_progress: OnProgress | None, resources: ExitStack
    ) -> None:
        self._ticket = ticket
        self._workers = workers
        self._on_progress = on_progress
        self._started = time.monotonic()
        self._seconds: dict[str, float] = {}
        self._processes: set[int] = set()
        self._compiled = 0
        self._cache: LocalCache | None = None
        self._manager: VarManager | None = None
        with self._carrying_on_without_the_cache():
            database = resources.enter_context(closing(connect(home_folder())))
            self._cache = LocalCache(database)
            if ticket.session.session is not None:
                self._manager = VarManager(SqliteStore(database))

    def finish(self, job: bytes) -> Outcome:
        options, manager = self._ticket.session, self._manager
        opened = None if manager is None else manager.open(options)
        key = content_key(job)
        result = self._cached([key]).get(key)
        if result is None:
            result = self._compile(job)
            self._store({key: result})
        with self._stage(Progress("reserve")):
            requests = Requests.decode(Compiled.decode(result).requests)
            if manager is None:
                grant = reserve_private(options, requests)
            else:
                grant = manager.reserve(options, requests, opened=opened)
        workers = tuple(f"{os.uname().nodename}:{pid}" for pid in sorted(self._processes))
        job_id = secrets.token_hex(8)
        return Outcome(job_id, result, grant, self._compiled, workers, seconds=self._seconds)

    def _compile(self, job: bytes) -> bytes:
        # A job that is in the cache needs no pass code.
        from graphpool.scheduler import stages
        from graphpool.scheduler.local_workers import compile_units

        self._processes.add(os.getpid())
        with self._stage(Progress("prepare")):
            layout, units = stages.prepare(job)
        results = self._cached(units)
        missing = {key: unit for key, unit in units.items() if key not in results}
        with self._stage(Progress("compile", len(results), len(units))):
            try:
                for key, result, process in compile_units(missing, self._workers):
                    results[key] = result
                    self._processes.add(process)
                    self._report(Progress("compile", len(results), len(units)))
            finally:  # What is done stays done, even if the run is interrupted.
                done = {key: results[key] for key in missing if key in results}
                # A plug-in may fail for a reason that no key covers, such as a missing file.
                self._store({k: v for k, v in done.items() if not UnitResult.decode(v).failure})
        self._compiled = len(missing)
        with self._stage(Progress("link", len(units), len(units))):
            return stages.link(job, layout, results).result

    @contextmanager
    def _stage(self, progress: Progress) -> Iterator[None]:
        self._report(progress)
        started = time.perf_counter()
        yield
        self._seconds[progress.stage] = time.perf_counter() - started

    def _report(self, progress: Progress) -> None:
        timeout = self._ticket.timeout
        if timeout is not None and time.monotonic() - self._started > timeout:
            raise PoolError(f"the deadline of {timeout:g} s passed at the stage {progress.stage!r}")
        if self._on_progress is not None:
            self._on_progress(progress)

    def _cached(self, keys: Iterable[str]) -> dict[str, bytes]:
        with self._carrying_on_without_the_cache():
            if self._cache is not None and self._ticket.use_cache:
                return self._cache.get(keys)
        return {}

    def _store(self, blobs: Mapping[str, bytes]) -> None:
        with self._carrying_on_without_the_cache():
            if self._cache is not None and blobs:
                self._cache.put(blobs)

    @contextmanager
    def _carrying_on_without_the_cache(self) -> Iterator[None]:
        """The cache only saves time. A session, though, must be stored."""
        try:
            yield
        except StateError as error:
            if self._ticket.session.session is not None:
                raise
            self._cache = None
            _log.warning("compiling without the cache: %s", error)
