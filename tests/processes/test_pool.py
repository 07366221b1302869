"""The local process pool, by itself and under programs with threads, daemons and no guard."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

import graphpool
from graphpool.scheduler.processes.launching import fork_server_in_case
from graphpool.scheduler.processes.pool import ProcessPool
from graphpool.scheduler.processes.signals import Terminated, raising_on_sigterm
from tests.batches.support import save
from tests.pool import plugins
from tests.processes import work
from tests.support.onnx_models import parse
from tests.support.workers import wait_until


def next_event(pool):
    return wait_until(lambda: list(pool.events(1)))[0]


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def save_with_two_units(path):

    model = parse("""g (bool c, float[4] x) => (float[4] y) { y = If(c) <
        then_branch = a () => (float[4] p) { s = Sin(x) p = Cos(s) },
        else_branch = b () => (float[4] q) { t = Exp(x) q = Tan(t) }> }""")
    path.write_bytes(model.SerializeToString())
    return path


def test_each_end_of_a_task_is_an_event():
    with ProcessPool(work.act) as pool:
        pool.start(1, "refuse")
        assert isinstance(next_event(pool).content, graphpool.InputError)
        pool.start(2, "die")
        assert next_event(pool) == (2, "died", -signal.SIGKILL)
        pool.start(3, "ask")
        assert next_event(pool) == (3, "question", b"\xff")
        pool.send(3, "caf\udce9")
        assert next_event(pool) == (3, "done", ["caf\udce9"])


@pytest.mark.parametrize(("preload", "is_used"), [(("colorsys",), False), (("keyword",), True)])
def test_a_server_that_is_started_in_case_stays_only_if_it_is_used(preload, is_used):
    before = set(psutil.Process().children())
    with fork_server_in_case(preload):
        (server,) = set(psutil.Process().children()) - before
        if is_used:
            with ProcessPool(work.act, preload) as pool:
                assert list(pool.map([b"x"], 1)) == [b"x"]
    assert set(psutil.Process().children()) - before == ({server} if is_used else set())


def test_such_a_server_is_stopped_even_if_the_program_ignores_sigterm():
    program = """if True:
        import signal
        from graphpool.scheduler.processes.launching import fork_server_in_case
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with fork_server_in_case(()):
            pass
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_map_gives_every_result_or_raises_the_first_failure():
    large = [bytes([n]) * (1 << 20) for n in range(8)]
    with ProcessPool(work.act) as pool:
        assert sorted(pool.map(large, 3)) == large
        with pytest.raises(graphpool.CompileError, match="lack of memory"):
            list(pool.map([1, "die", 2], 2))


def test_a_process_has_the_callers_settings_and_none_of_its_state(tmp_path, monkeypatch):
    for colour, umask in (("red", 0o022), ("blue", 0o027)):
        (folder := tmp_path / colour).mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("COLOUR", colour)
        usual = os.umask(umask)
        try:
            with ProcessPool(work.describe, ["numpy"]) as pool:
                assert list(pool.map([None], 1)) == [[str(folder), colour, umask, 1, False]]
        finally:
            os.umask(usual)


def test_a_fork_server_that_was_killed_is_replaced():
    with ProcessPool(work.act) as pool:
        pool.start(1, "hang")
        child = psutil.Process(next_event(pool).content)
        child.parent().kill()
        assert next_event(pool).kind == "died"
        assert list(pool.map([7], 1)) == [7]


def test_the_api_never_forks_its_caller(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fork", None)
    model = save_with_two_units(tmp_path / "m.onnx")
    assert len(graphpool.compile(model, workers=2).report["workers"]) == 3
    feeds = {"x": np.ones((2, 4), np.float32)}
    assert graphpool.batch(save(tmp_path / "a.onnx"), tmp_path / "out", verify=True, feeds=feeds).ok


def test_a_sigterm_that_lands_in_a_finaliser_is_not_lost():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with raising_on_sigterm(), pytest.raises(Terminated):  # noqa: PT012
        Unlucky()
        time.sleep(30)


@pytest.mark.slow
def test_a_script_with_no_guard_threads_and_a_daemonic_process(tmp_path):
    save_with_two_units(tmp_path / "m.onnx")
    for number in range(12):
        save(tmp_path / "zoo" / f"{number}.onnx", depth=number)
    (tmp_path / "script.py").write_text("""
import multiprocessing, threading
import graphpool

def both(name):
    assert len(graphpool.compile("m.onnx", workers=2, cache=False).report["workers"]) == 3
    result = graphpool.batch("zoo", name, workers=3, session=name)
    assert result.ok, result.failed
    print(name, flush=True)

def keep_the_database_open():
    while not stop.is_set():
        graphpool.compile("m.onnx", session="other", replace=True)

daemon = multiprocessing.get_context("fork").Process(target=both, args=["daemon"], daemon=True)
daemon.start()
daemon.join()
stop = threading.Event()
threading.Thread(target=keep_the_database_open).start()
try:
    both("threads")
finally:
    stop.set()
""")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert (done.stdout, done.stderr) == ("daemon\nthreads\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "graphpool", "compile", "m.onnx", "--workers=2", "--passes=PASSES"],
        ["-c", "import graphpool; graphpool.batch('m.onnx', 'out', passes='PASSES')"],
    ],
    ids=["compile", "batch"],
)
def test_processes_that_hang_in_native_code_end_with_their_parent(tmp_path, arguments, number):
    env = os.environ | plugins.install(tmp_path / "site", "trouble")
    save_with_two_units(tmp_path / "m.onnx")
    arguments = [word.replace("PASSES", "trouble(how=hang, log=log)") for word in arguments]
    with subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, env=env) as process:
        wait_until((tmp_path / "log").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
    assert len(children) >= 2
    wait_until(lambda: have_ended(children), 30)
