"""Real worker processes for a test."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

from graphpool.scheduler.pool.client import PoolClient


def wait_until(condition, seconds=60):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


class Worker:
    """A worker in a process group of its own. A test prints its log when it is stopped."""

    def __init__(self, command, env, cwd):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115 - closed by `stop`
        self.process = subprocess.Popen(
            command, env=env, cwd=cwd, stdout=self._log, stderr=self._log, start_new_session=True
        )
        self.name = f"{socket.gethostname()}:{self.process.pid}"

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def signal_group(self, number):
        """Signals the worker and its children."""
        os.killpg(self.process.pid, number)

    def children(self):
        return psutil.Process(self.process.pid).children()

    def cpu_seconds(self):
        """Of the worker and its present children."""
        processes = [psutil.Process(self.process.pid), *self.children()]
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def stop(self):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        if self.process.poll() is None:
            self.signal_group(signal.SIGKILL)
            self.process.wait()
        if "PYTEST_CURRENT_TEST" in os.environ:
            print(f"--- worker {self.name}\n{self.log()}")
        self._log.close()


@contextmanager
def running_workers(
    url, count=1, *, concurrency=1, env=None, options=(), cwd=None, launcher=("-m", "graphpool")
):
    """Starts `count` workers, waits until they are live, and yields a list of `Worker`.

    `env` is added to this process's environment, and `options` to the command line.
    """
    command = [sys.executable, *launcher, "worker", "--pool", url]
    command += ["--concurrency", str(concurrency), *options]
    with ExitStack() as stack:
        workers = [Worker(command, os.environ | (env or {}), cwd) for _ in range(count)]
        # All are told to stop before any is waited for.
        for worker in workers:
            stack.callback(worker.stop)
        for worker in workers:
            stack.callback(worker.process.terminate)
        with PoolClient(url) as client:
            wait_until(lambda: _are_live(client, workers))
        yield workers


def _are_live(client, workers):
    for worker in workers:
        assert worker.process.poll() is None, f"a worker exited:\n{worker.log()}"
    return {worker.name for worker in workers} <= {live.name for live in client.workers()}
