"""Compiling units in this process, or on local processes."""

import signal
import time
from collections.abc import Iterator, Mapping

from graphpool.graphcore.errors import CompileError
from graphpool.scheduler.home import TaskRun, this_process
from graphpool.scheduler.stages import compile_unit

_BATCHES_PER_WORKER = 8


def compile_units(units: Mapping[str, bytes], workers: int) -> Iterator[tuple[str, bytes, TaskRun]]:
    """The key, the result, and where and when it was made, for each unit."""
    workers = min(workers, len(units))
    if workers <= 1:
        yield from map(_compile, units.items())
        return

    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # Forked workers start with the passes loaded, and never run the caller's main module again.
    context = multiprocessing.get_context("fork")
    processes = ProcessPoolExecutor(workers, context, _leave_signals_to_the_parent)
    batch = -(-len(units) // (workers * _BATCHES_PER_WORKER))
    try:
        yield from processes.map(_compile, units.items(), chunksize=batch)
    except BrokenProcessPool as error:
        raise CompileError("a local worker died, perhaps for lack of memory") from error
    finally:
        processes.shutdown(cancel_futures=True)


def _leave_signals_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _compile(item: tuple[str, bytes]) -> tuple[str, bytes, TaskRun]:
    key, unit = item
    started = time.time()
    result = compile_unit(unit)
    return key, result, TaskRun("unit", this_process(), started, time.time(), key, missed=True)
