"""Starting fork servers, and asking them for processes."""

import atexit
import os
import resource
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing import spawn
from multiprocessing.connection import wait
from pathlib import Path

from graphpool.graphcore.errors import CompileError
from graphpool.scheduler.processes import fork_server
from graphpool.scheduler.processes.channel import Channel
from graphpool.scheduler.processes.fork_server import NUMBER, STREAMS

_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


class Process:
    def __init__(self, channel: Channel, status: socket.socket) -> None:
        self.channel = channel
        self.status = status
        """Readable once the process has ended."""

    def stop(self) -> None:
        """SIGTERM, and SIGKILL if that does not do it."""
        with suppress(OSError):
            self.status.shutdown(socket.SHUT_WR)

    def wait(self) -> int:
        """Its exit code, which is negative for a signal."""
        try:
            code = _read_number(self.status)
        finally:
            self.status.close()
            self.channel.connection.close()
        return -signal.SIGKILL if code is None else code  # It died with its server.


class ForkServer:
    def __init__(self, start: Callable[[int], int]) -> None:
        """`start` makes the process, with that descriptor as its input, and returns its id."""
        self.is_needed = False
        self._requests, theirs = socket.socketpair()
        for end in (self._requests, theirs):
            end.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        with theirs:
            try:
                self._pid = start(theirs.fileno())
            except OSError as error:
                self._requests.close()
                raise CompileError(f"cannot start a local process: {error}") from error

    def is_serving(self) -> bool:
        return not wait([self._requests], 0)  # It never writes, so readable means closed.

    def fork(self) -> Process | None:
        """Waits until the server has finished its imports. None if it ends instead."""
        streams = list(filter(_is_inheritable, STREAMS))
        with ExitStack() as ours, ExitStack() as theirs:
            channel, its_channel = socket.socketpair()
            status, its_status = socket.socketpair()
            for stack, ends in ((ours, (channel, status)), (theirs, (its_channel, its_status))):
                for end in ends:
                    stack.enter_context(end).setblocking(True)
            descriptors = [its_channel.fileno(), its_status.fileno(), *streams]
            with suppress(ConnectionError):
                socket.send_fds(self._requests, [bytes([sum(streams)])], descriptors)
            # macOS may drop a socket that is closed while it is on its way.
            if status not in wait([status, self._requests]):
                return None
            if error := _read_number(status):
                raise CompileError(f"cannot start a local process: {os.strerror(error)}")
            ours.pop_all()
        return Process(Channel(channel.detach()), status)

    def close(self) -> None:
        if self.is_serving():
            os.kill(self._pid, signal.SIGTERM)
        with suppress(ChildProcessError):  # The program may reap its children itself.
            os.waitpid(self._pid, 0)
        self.disown()

    def disown(self) -> None:
        self._requests.close()


_lock = threading.Lock()
_servers: dict[object, ForkServer] = {}


def new_process(preload: tuple[str, ...]) -> Process:
    # A server that was killed a moment ago is noticed, and replaced, only on the second try.
    process = fork_server_with(preload).fork() or fork_server_with(preload).fork()
    if process is None:
        raise CompileError(
            f"cannot start a local process with {os.fsdecode(spawn.get_executable())}"
        )
    return process


def fork_server_with(preload: tuple[str, ...]) -> ForkServer:
    """It starts in the background, and stays for later pools until this process ends."""
    with _lock:
        server = _server_for(preload, _inherited_settings())
        server.is_needed = True
        return server


@contextmanager
def fork_server_in_case(preload: tuple[str, ...]) -> Iterator[None]:
    """Starts that server, and stops it again unless a pool has asked for it."""
    with _lock:
        server = _server_for(preload, settings := _inherited_settings())
    try:
        yield
    finally:
        with _lock:
            if not server.is_needed and _servers.get((preload, settings)) is server:
                _servers.pop((preload, settings)).close()


def _server_for(preload: tuple[str, ...], settings: object) -> ForkServer:
    key = preload, settings
    if key in _servers and not _servers[key].is_serving():
        _servers.pop(key).close()
    if key not in _servers:
        _servers[key] = ForkServer(partial(_spawn_server, preload))
    return _servers[key]


def fork_server_now(preload: tuple[str, ...]) -> None:
    """Makes the server for `preload` by forking this process, which saves importing all again.

    Only for a program that knows that it has no thread, database or connection yet.
    """
    for module in preload:
        import_module(module)
    _servers[preload, _inherited_settings()] = ForkServer(_fork_server)


def _spawn_server(preload: tuple[str, ...], requests: int) -> int:
    # The current folder is left out, so that the user's modules cannot shadow any of ours.
    places = [place for place in map(str, sys.path) if Path(place).is_absolute()]
    places.append(str(Path(__file__).parents[3]))
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(places),
        "OPENBLAS_NUM_THREADS": "1",  # Or importing numpy starts threads.
    }
    python = spawn.get_executable()
    return os.posix_spawn(
        python,
        [python, "-P", "-m", fork_server.__name__, str(os.getpid()), *preload],
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, requests, 0)],
        setsigmask=[signal.SIGINT],  # Or Ctrl-C could end its start with a traceback.
        setsigdef=[signal.SIGTERM],  # If the program ignores it, `close` would wait for ever.
    )


def _fork_server(requests: int) -> int:
    owner = os.getpid()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    # Python discards an interrupt that arrives while it runs the hooks around a fork.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        if pid := os.fork():
            return pid
        try:
            if requests != 0:
                os.dup2(requests, 0)
                os.close(requests)
            fork_server.serve(owner, [])
        finally:
            os._exit(1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _inherited_settings() -> object:
    """A server that was started under other settings would pass those on."""
    os.umask(umask := os.umask(0o077))
    return (
        (os.getpid(), umask, os.getpriority(os.PRIO_PROCESS, 0)),
        (os.getuid(), os.geteuid(), os.getgid(), os.getegid(), *os.getgroups()),
        tuple(map(resource.getrlimit, _LIMITS)),
        frozenset(os.sched_getaffinity(0)) if sys.platform == "linux" else None,
    )


def _is_inheritable(descriptor: int) -> bool:
    """False if the stream was closed, even if its number has been taken again."""
    with suppress(OSError):
        return os.get_inheritable(descriptor)
    return False


def _read_number(status: socket.socket) -> int | None:
    with suppress(ConnectionError, struct.error):
        return int(NUMBER.unpack(status.recv(NUMBER.size, socket.MSG_WAITALL))[0])
    return None


@atexit.register
def _close_servers() -> None:
    while _servers:
        _servers.popitem()[1].close()


def _disown_servers() -> None:
    global _lock
    _lock = threading.Lock()
    while _servers:
        _servers.popitem()[1].disown()


os.register_at_fork(after_in_child=_disown_servers)
