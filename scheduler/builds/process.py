"""The process that builds costly units. It leads a process group and a session of its own.

A target starts compilers, which must end when their build does. Its owner kills them at a limit or
a cancel. If the owner is the one that dies, a watchdog inside the session does it.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import psutil

from graphpool.graphcore.errors import CompileError
from graphpool.proto.targets import Artifact, ArtifactFile, Limits, Unit
from graphpool.scheduler import targets
from graphpool.scheduler.builds.local_store import file_digest
from graphpool.scheduler.processes.channel import Channel
from graphpool.scheduler.processes.launching import fork_server_in_case
from graphpool.scheduler.processes.pool import ProcessPool, cause_of_death

_TICK_SECONDS = 0.2
_PROBE_LIMITS = Limits(seconds=120)
_TASK = 0


class CrashedError(CompileError):
    """The process died, or passed a limit. The message completes "the build of unit X ..."."""


class StoppedError(Exception):
    """Nobody wants the result any more."""


class BuildProcess:
    """It builds one unit at a time, and stays loaded for the next. Use it from one thread."""

    def __init__(self, target: str) -> None:
        """The target's slow imports begin at once, in the background."""
        self.target = target
        self._pool = ProcessPool(_work, _preload(target))
        self._session: int | None = None

    def build(self, unit: Unit, folder: Path, is_stopped: Callable[[], bool]) -> Artifact:
        """Raises the target's own `GraphpoolError`, `CrashedError` or `StoppedError`."""
        task = "build", unit.encode(), str(folder.absolute())
        return Artifact.decode(self._run(task, unit.limits, is_stopped))

    def capabilities(self) -> frozenset[str]:
        """Asked here, so that the caller need not load the target."""
        return frozenset(self._run(("capabilities", self.target), _PROBE_LIMITS, lambda: False))

    def close(self) -> None:
        """It starts again if it is needed."""
        if self._session is not None:
            _kill_session(self._session)
            self._session = None
        self._pool.stop()

    def _run(self, task: tuple[Any, ...], limits: Limits, is_stopped: Callable[[], bool]) -> Any:
        started = time.monotonic()
        self._pool.start(_TASK, task)
        try:
            while True:
                for _, kind, content in self._pool.events(_TICK_SECONDS):
                    if kind == "session":
                        self._session = content
                    elif kind == "done":
                        return content
                    elif kind == "failed":
                        raise content
                    else:
                        raise CrashedError(cause_of_death(content))
                if is_stopped():
                    raise StoppedError
                self._enforce(limits, time.monotonic() - started)
        except BaseException:
            self.close()
            raise

    def _enforce(self, limits: Limits, seconds: float) -> None:
        if seconds > limits.seconds:
            raise CrashedError(f"went over the time limit of {limits.seconds:g} s")
        # An address-space limit would count one process at a time, and CUDA reserves terabytes.
        if self._session is not None and _uses_more_than(limits.memory, self._session):
            raise CrashedError(f"went over the memory limit of {limits.memory >> 20} MiB")


def preloading(target: str) -> AbstractContextManager[None]:
    """Begins the target's slow imports now. They are kept only if a build starts meanwhile."""
    return fork_server_in_case(_preload(target))


def _preload(target: str) -> tuple[str, ...]:
    return __name__, *targets.preload_of(target)


def _work(task: list[Any], channel: Channel) -> Any:
    channel.send("session", _lead_a_session())
    if task[0] == "capabilities":
        return sorted(targets.capabilities(task[1]))
    folder = Path(task[2])
    output = targets.compile_unit(Unit.decode(task[1]), folder)
    files = tuple(_describe(folder, name) for name in sorted(set(output.files)))
    return Artifact(record=output.record, files=files).encode()


def _describe(folder: Path, name: str) -> ArtifactFile:
    path = folder / name
    return ArtifactFile(name=name, digest=file_digest(path), size=path.stat().st_size)


@cache
def _lead_a_session() -> int:
    os.setsid()
    leader = os.getpid()
    if os.fork() == 0:
        _watch(leader)
    return leader


def _watch(leader: int) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.closerange(0, 1024)  # Or the pool would not see the leader's channel close.
        while os.getppid() == leader:
            time.sleep(_TICK_SECONDS)
        _kill_session(leader)
    finally:
        os._exit(0)


def _members(session: int) -> list[int]:
    """Its process group would miss the jobs of a tool such as Ninja, which gives each its own."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError):
            if pid and os.getsid(pid) == session:
                found.append(pid)
    return found


def _uses_more_than(limit: int, session: int) -> bool:
    """Forks, such as a compiler's workers, share most of their pages. Counting each page once is
    slow, so it is done only when the quick sum is over the limit."""
    pids = _members(session)
    return all(sum(_memory_of(pid, is_exact) for pid in pids) > limit for is_exact in (False, True))


def _memory_of(pid: int, is_exact: bool) -> int:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        memory = process.memory_info()
        size: int = memory.rss - getattr(memory, "shared", 0)  # Without shared libraries.
        with suppress(psutil.AccessDenied, AttributeError):  # Only Linux has the measure.
            size = min(size, process.memory_full_info().pss) if is_exact else size
        return size
    return 0


def _kill_session(session: int) -> None:
    killed = {os.getpid()}
    # One may start another between the listing and the signal.
    while living := set(_members(session)) - killed:
        for pid in living:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= living
