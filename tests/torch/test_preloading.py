"""The compiler is imported during the trace only where that takes nothing from the program."""

import threading
from unittest.mock import MagicMock

import psutil
import pytest

from graphpool.frontends.torch import preloading

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    ("busy", "is_done", "starts"),
    [
        ([100, 5, 100], False, 1),
        ([55, 55, 100], False, 1),  # One thread that moves between cores.
        ([100, 100, 0], False, 0),  # The idle core is another rank's.
        ([100, 0, 0], True, 0),
    ],
)
def test_it_needs_an_idle_core_and_a_trace_that_still_runs(busy, is_done, starts, monkeypatch):
    done, start = threading.Event(), MagicMock()
    start.return_value.__enter__.side_effect = done.set
    if is_done:
        done.set()
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: busy)
    monkeypatch.setattr(preloading, "usable_cpus", lambda: {0, 1})
    monkeypatch.setattr(preloading, "first_graph_done", done)
    monkeypatch.setattr(preloading, "preloading", start)
    preloading.preload()
    assert start.call_count == starts
