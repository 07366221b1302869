"""Measure one whole process.

Linux starts a child's peak memory at its parent's, so whoever calls this has to stay small: it
must not import numpy, onnx or onnxruntime.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


class RunError(Exception):
    """The process failed, or was stopped at the time limit."""


def measure(command: Sequence[str | Path], environment: Mapping[str, str], limit: float) -> Usage:
    """Run a command to its end. CPU time includes the children that it waited for."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        timer = threading.Timer(limit, _stop_group, [process.pid])
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
        finally:
            timer.cancel()
            _stop_group(process.pid)  # Nothing may stay behind and slow the next run.
        process.returncode = os.waitstatus_to_exitcode(status)
        if wall >= limit:
            raise RunError(f"over {limit:g} s")
        if process.returncode:
            log.seek(0)
            last_line = log.read().strip().rpartition("\n")[2]
            raise RunError(f"exit {process.returncode}: {last_line}")
    return Usage(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT / 1e6)


def _stop_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
