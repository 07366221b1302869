"""Importing the compiler on an idle core while Dynamo traces, in case a unit has to be built.

Both take seconds, and a graph's units are known only after the trace.
"""

import logging
import threading
from functools import cache

import psutil

from graphpool.frontends.torch import target
from graphpool.frontends.torch.host import usable_cpus
from graphpool.graphcore.errors import GraphpoolError
from graphpool.scheduler.builds.process import preloading

_SAMPLE_SECONDS = 0.3
_LEAST_IDLE_CPUS = 0.6
_LONGEST_WAIT_SECONDS = 600
"""The trace may be for another backend."""

log = logging.getLogger(__name__)

first_graph_done = threading.Event()
"""If that graph built nothing, the imports are given up, and their memory with them."""


@cache
def start_once() -> None:
    threading.Thread(target=preload, name="graphpool-preload", daemon=True).start()


def preload() -> None:
    try:
        if _idle_cpus() >= _LEAST_IDLE_CPUS and not first_graph_done.is_set():
            with preloading(target.NAME):
                first_graph_done.wait(_LONGEST_WAIT_SECONDS)
    except (GraphpoolError, OSError):
        log.debug("cannot preload the compiler", exc_info=True)  # A build will say so.


def _idle_cpus() -> float:
    usable, busy = usable_cpus(), psutil.cpu_percent(_SAMPLE_SECONDS, percpu=True)
    return sum(1 - percent / 100 for cpu, percent in enumerate(busy) if cpu in usable)
