"""Full garbage collections are put off during a trace, and never for longer."""

import gc
import os
import subprocess
import sys

import pytest

from graphpool.frontends.torch import collector

pytestmark = [
    pytest.mark.torch,
    pytest.mark.skipif(not gc.get_threshold()[2], reason="this Python collects incrementally"),
]


@pytest.fixture
def usual():
    thresholds = gc.get_threshold()
    collector.postpone()
    yield thresholds
    gc.set_threshold(*thresholds)


def test_they_wait_for_the_end_of_a_trace_even_if_it_fails():
    program = """if True:
        import contextlib, gc, torch
        import graphpool.frontends.torch.backend

        def fail(*_):
            during.append(gc.get_threshold())
            raise ValueError

        usual, during = gc.get_threshold(), []
        with contextlib.suppress(torch._dynamo.exc.BackendCompilerFailed):
            torch.compile(lambda x: x + 1, backend=fail)(torch.ones(2))
        assert during[0][:2] == usual[:2] and during[0] != usual == gc.get_threshold()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_forked_process_collects_as_usual(usual):
    if not (child := os.fork()):
        os._exit(gc.get_threshold() != usual)
    assert os.waitpid(child, 0)[1] == 0
    assert gc.get_threshold() != usual


def test_the_program_s_own_thresholds_stay(usual):
    gc.set_threshold(900)
    collector.resume()
    assert gc.get_threshold() == (900, *usual[1:])
