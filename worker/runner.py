"""What a worker's child process does with one message."""

import logging
import time
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module

from graphpool.graphcore.errors import CompileError, GraphpoolError
from graphpool.proto.variables import Requests
from graphpool.scheduler import stages
from graphpool.scheduler.pool.attempt import InputLostError, Task, abort, claim
from graphpool.scheduler.pool.connection import OutageError, connect
from graphpool.scheduler.pool.ledger import Ledger
from graphpool.scheduler.variables import VarManager
from graphpool.scheduler.variables.redis_store import RedisStore
from graphpool.worker.logs import about, jobs_behind
from graphpool.worker.settings import Settings

_OUTAGE_SECONDS = 60
"""How long a finished result is kept in hand for a Redis that has gone away."""

log = logging.getLogger(__name__)

# The ranks of a crowd come one after another, all with the same requests.
_decode_requests = lru_cache(maxsize=1)(Requests.decode)


class Runner:
    """Built before the fork. The parent never uses it, so no child inherits a held lock."""

    def __init__(self, settings: Settings) -> None:
        # The stages import this only when they need it, which would cost every child a second.
        import_module("onnx")
        connection = connect(settings.url)
        connection.close()
        self._settings = settings
        self._ledger = Ledger(connection, patience=_OUTAGE_SECONDS)
        self._variables = VarManager(RedisStore(connection.client, connection.prefix))

    def run(self, token: str, names: Sequence[str]) -> None:
        try:
            tasks = claim(self._ledger, token, self._settings.name, names)
            jobs = jobs_behind(self._ledger, [task.name for task in tasks])
            for task in tasks:
                with about(task.name, jobs[task.name]):
                    if not self._run_within_memory(task):
                        limit = self._settings.memory_limit >> 20
                        cause = f"went over the memory limit of {limit} MiB"
                        log.warning("%s %s", task.name, cause)
                        abort(self._ledger, token, names, cause)
                        return
        except OutageError as error:
            log.warning("leaving %s to expire: %s", ", ".join(names), error)

    def _run_within_memory(self, task: Task) -> bool:
        log.info("%s started", task.name)
        started = time.monotonic()
        try:
            self._perform(task)
        except MemoryError:
            # Celery would end the whole worker. The memory is free only once this block is left.
            return False
        except InputLostError:
            log.warning("%s lost an input, so its job starts over", task.name)
            task.redo()
        except OutageError:
            raise
        except GraphpoolError as error:
            log.warning("%s failed: %s", task.name, error)
            task.fail(error)
        except Exception as error:
            log.exception("%s failed", task.name)
            where = f"{task.kind}: internal error on worker {self._settings.name}"
            task.fail(CompileError(f"{where}: {error!r}; its log has the traceback"))
        else:
            seconds = round(time.monotonic() - started, 3)
            log.info("%s took %.3f s", task.name, seconds, extra={"seconds": seconds})
        return True

    def _perform(self, task: Task) -> None:
        match task.kind:
            case "prepare":
                task.commit_prepare(*stages.prepare(task.job()))
            case "unit":
                task.commit_unit(stages.compile_unit(task.unit()))
            case "link":
                task.commit_link(*stages.link(task.job(), *task.layout_and_results()))
            case "reserve":
                reservation, encoded = task.reservation_and_requests()
                requests = _decode_requests(encoded)
                grant = self._ledger.attempt(
                    lambda: self._variables.reserve(
                        reservation.options, requests, opened=reservation.opened
                    )
                )
                task.commit_reserve(grant.encode())
