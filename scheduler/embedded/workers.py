"""Running units and searches in this process, or on local processes."""

import gc
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from graphpool.graphcore.errors import CompileError
from graphpool.scheduler.home import TaskRun, this_process
from graphpool.scheduler.searching import run_search
from graphpool.scheduler.stages import compile_unit

_BATCHES_PER_WORKER = 32
_TASKS_PER_COLLECTION = 8

Done: TypeAlias = tuple[str, bytes, TaskRun]
"""A task's key, its result, and where and when that was made."""


def compile_units(units: Mapping[str, bytes], workers: int) -> Iterator[Done]:
    return _run(_compile, units, workers)


def run_searches(searches: Mapping[str, bytes], workers: int) -> Iterator[Done]:
    return _run(_search, searches, workers)


def _run(
    perform: Callable[[tuple[str, bytes]], Done], tasks: Mapping[str, bytes], workers: int
) -> Iterator[Done]:
    workers = min(workers, len(tasks))
    if workers <= 1:
        for count, task in enumerate(tasks.items(), 1):
            yield perform(task)
            if count % _TASKS_PER_COLLECTION == 0 and not gc.isenabled():
                gc.collect(0)  # A finished unit's graph is full of cycles.
        return

    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # Forked workers start with the passes loaded, and never run the caller's main module again.
    context = multiprocessing.get_context("fork")
    processes = ProcessPoolExecutor(workers, context, _start_worker)
    batch = -(-len(tasks) // (workers * _BATCHES_PER_WORKER))
    try:
        yield from processes.map(perform, tasks.items(), chunksize=batch)
    except BrokenProcessPool as error:
        raise CompileError("a local worker died, perhaps for lack of memory") from error
    finally:
        processes.shutdown(cancel_futures=True)


def _start_worker() -> None:
    gc.freeze()  # Looking through the parent's graph would copy its every page.
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and ends the workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _compile(item: tuple[str, bytes]) -> Done:
    key, unit = item
    started = time.time()
    result = compile_unit(unit)
    return key, result, TaskRun("unit", this_process(), started, time.time(), key, missed=True)


def _search(item: tuple[str, bytes]) -> Done:
    key, search = item
    started = time.time()
    result = run_search(search)
    return key, result, TaskRun("search", this_process(), started, time.time())
