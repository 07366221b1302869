"""Forked processes that each do one task at a time, so that a crash takes only that task along."""

import gc
import json
import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, Self

_STOPPING = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 3.0
"""How long a process that is told to stop may take to remove its files and cancel its job."""


class Line:
    """One end of the line between the parent and a process. Messages are JSON."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def send(self, *message: Any) -> None:
        self.connection.send_bytes(json.dumps(message).encode())

    def receive(self) -> Any:
        return json.loads(self.connection.recv_bytes())


class Event(NamedTuple):
    task: int
    kind: str
    """What the work sent; `done` with what it returned; or `died` with the exit code."""
    content: Any


class _Member(NamedTuple):
    process: BaseProcess
    line: Line


class Crew:
    """Processes start when they are first needed, with the parent's modules already loaded."""

    def __init__(self, work: Callable[[int, Line], Any]) -> None:
        self._work = work
        self._idle: list[_Member] = []
        self._busy: dict[int, _Member] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        members = self._members()
        for member in self._busy.values():
            member.process.terminate()
        self._idle, self._busy = [], {}
        _end(members)

    @property
    def running(self) -> int:
        return len(self._busy)

    def start(self, task: int) -> None:
        while self._idle and not self._idle[-1].process.is_alive():
            _end([self._idle.pop()])
        self._busy[task] = self._idle.pop() if self._idle else self._hire()
        self.tell(task, task)

    def tell(self, task: int, *message: Any) -> None:
        with suppress(OSError):  # It has died, as `events` will say.
            self._busy[task].line.send(*message)

    def kill(self, task: int) -> None:
        """No event follows."""
        member = self._busy.pop(task)
        member.process.terminate()
        _end([member])

    def release_idle(self) -> None:
        """Gives their memory back."""
        idle, self._idle = self._idle, []
        _end(idle)

    def events(self, seconds: float) -> Iterator[Event]:
        """Those that have happened, waiting this long for the first."""
        tasks: dict[Any, int] = {member.line.connection: t for t, member in self._busy.items()}
        for task in sorted(tasks[ready] for ready in wait(list(tasks), seconds)):
            try:
                kind, content = self._busy[task].line.receive()
            except (EOFError, OSError):
                _end([member := self._busy.pop(task)])
                yield Event(task, "died", member.process.exitcode)
                continue
            if kind == "done":
                self._idle.append(self._busy.pop(task))
            yield Event(task, kind, content)

    def _members(self) -> list[_Member]:
        return [*self._idle, *self._busy.values()]

    def _hire(self) -> _Member:
        ours, theirs = multiprocessing.Pipe()
        inherited = [ours, *(member.line.connection for member in self._members())]
        process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(self._work, Line(theirs), inherited)
        )
        # Held back until the child has its own handlers, or it would end with a traceback.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
        try:
            process.start()
            theirs.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return _Member(process, Line(ours))


def _serve(work: Callable[[int, Line], Any], line: Line, inherited: list[Connection]) -> None:
    gc.freeze()  # Scanning what was inherited would copy it, page by page.
    # Only then does the line close when the parent dies, however that happens.
    for connection in inherited:
        connection.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _stop)
    sys.unraisablehook = _pass_over_a_stop
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
    with suppress(EOFError, ConnectionError):
        while True:
            (task,) = line.receive()
            line.send("done", work(task, line))


def _stop(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _pass_over_a_stop(unraisable: "sys.UnraisableHookArgs") -> None:
    """One that lands in a finaliser is lost. The closed line then ends the process instead."""
    if unraisable.exc_type is not SystemExit:
        sys.__unraisablehook__(unraisable)


def _end(members: list[_Member]) -> None:
    try:
        for member in members:
            member.line.connection.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for member in members:
            member.process.join(max(0, deadline - time.monotonic()))
    finally:
        for member in members:
            member.process.kill()
            member.process.join()
