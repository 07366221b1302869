"""Costly units with no pool: sharing, the local store, limits, and what is left running."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graphpool.graphcore.errors import PoolError
from graphpool.scheduler.backend import Ticket
from graphpool.scheduler.builds import local_store
from graphpool.scheduler.embedded import claims
from graphpool.scheduler.embedded.build_queue import build_embedded
from tests.builds.support import has_ended
from tests.support.workers import wait_until


def store_folder():
    return Path(os.environ["GRAPHPOOL_HOME"]) / "artifacts"


def test_a_unit_is_built_once_and_then_found(toy, submit):
    assert submit(["a", "b", "a"])["compiled"] == 2
    assert submit(["a", "b", "c"])["compiled"] == 1
    assert submit(["a"], use_cache=False)["compiled"] == 1
    assert toy.builds() == ["a", "a", "b", "c"]
    assert not list((store_folder() / "open").iterdir())


def test_requirements_are_in_the_key_and_limits_are_not(toy, submit, monkeypatch):
    monkeypatch.setenv("TOY_CAPABILITIES", "gpu=sm_90")
    submit(["a"])
    assert submit([{"name": "a", "limits": {"seconds": 99}}])["compiled"] == 0
    assert submit([{"name": "a", "requires": ["gpu=sm_90"]}])["compiled"] == 1
    errors = submit([{"name": "a", "requires": ["gpu=sm_80"]}])["errors"]
    assert "does not meet the requirement gpu=sm_80" in errors["a"]


def test_processes_share_the_units_and_build_side_by_side(toy, spawn):
    units = [{"name": name, "action": "gate"} for name in "abc"]
    submitters = [spawn(units) for _ in range(4)]
    toy.wait_for("started", 3)
    toy.open_gate()
    assert sum(submitter.finish()["compiled"] for submitter in submitters) == 3
    assert toy.builds() == ["a", "b", "c"]


def test_threads_share_them_too(toy, submit):
    units = [{"name": name, "seconds": 0.3} for name in "ab"]
    with ThreadPoolExecutor(4) as threads:
        reports = list(threads.map(submit, [units] * 4))
    assert (sum(report["compiled"] for report in reports), toy.builds()) == (2, ["a", "b"])


def test_each_result_is_stored_as_soon_as_it_exists(toy, spawn, submit):
    units = [{"name": "first", "seconds": 0.01}, {"name": "second", "action": "gate"}]
    submitter = spawn(units)
    toy.wait_for("started", 2)
    submitter.kill()
    toy.open_gate()
    assert submit(units)["compiled"] == 1


def test_a_live_holder_is_waited_for_and_a_suspended_one_is_not(toy, spawn, submit, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 3)
    units = [{"name": "a", "action": "gate"}]
    holder = spawn(units)
    toy.wait_for("started")
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(submit, units)
        time.sleep(claims.LEASE_SECONDS + 1)
        try:
            assert toy.builds() == ["a"]
            holder.process.send_signal(signal.SIGSTOP)
            toy.wait_for("started", 2)
        finally:
            toy.open_gate()
    assert waiter.result()["compiled"] == 1


def test_a_failure_reaches_those_who_waited_and_is_not_cached(toy, spawn, submit):
    units = [{"name": "a", "action": "gate refuse"}, "b"]
    holder = spawn(units[:1])
    toy.wait_for("started")
    waiter = spawn(units)
    toy.wait_for("finished")
    toy.open_gate()
    expected = {"a": "InputError: a is not a valid unit"}
    assert holder.finish()["errors"] == waiter.finish()["errors"] == expected
    assert toy.builds() == ["a", "b"]
    assert submit(units)["errors"] == expected
    assert toy.builds() == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("action", "limits", "cause"),
    [
        ("compiler gate", {"seconds": 2}, "went over the time limit of 2 s"),
        ("greedy compiler gate", {"memory": 200 << 20}, "went over the memory limit of 200 MiB"),
        ("compiler die", {}, "was killed"),
    ],
)
def test_a_build_that_ends_early_takes_its_compilers_along(toy, submit, action, limits, cause):
    submit(["warm-up"])
    report = submit([{"name": "a", "action": action, "limits": limits}, "b"])
    assert cause in report["errors"].pop("a")
    assert report["errors"] == {}
    wait_until(lambda: has_ended(toy.events("compiler")[0].pid), 10)


@pytest.mark.parametrize("ending", ["interrupt", "kill", "kill the group"])
def test_so_does_a_submitter_that_ends(toy, spawn, ending):
    submitter = spawn([{"name": "a", "action": "compiler gate"}])
    pids = toy.wait_for("compiler").pid, toy.wait_for("started").pid
    send = os.killpg if ending == "kill the group" else os.kill
    send(submitter.process.pid, signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
    wait_until(lambda: all(map(has_ended, pids)), 15)


def test_a_deadline_ends_the_wait(toy):
    from toy_target import toy_unit

    with pytest.raises(PoolError, match="1 of 1 units were not built within"):
        build_embedded([toy_unit("a", action="gate")], Ticket(timeout=0.5))


@pytest.mark.parametrize("part", ["files", "entries"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_copy_is_a_miss(toy, submit, part, damage, caplog):
    submit(["a"])
    (path,) = (store_folder() / part).iterdir()
    data = path.read_bytes()
    path.unlink()
    if damage != "remove":
        path.write_bytes(data[:-1] + (bytes([data[-1] ^ 1]) if damage == "flip" else b""))
    assert [submit(["a"])["compiled"] for _ in range(2)] == [1, 0]
    warnings = [record for record in caplog.records if record.levelname == "WARNING"]
    assert len(warnings) == (damage != "remove"), "a cache that is full removes files too"


def test_one_unit_s_entry_does_not_pass_for_another_s(toy, submit):
    submit(["a", "b"])
    first, second = (store_folder() / "entries").iterdir()
    first.replace(second)
    assert submit(["a", "b"])["compiled"] == 2


def test_the_store_keeps_to_its_budget_and_spares_results_in_use(toy, submit, monkeypatch):
    from toy_target import FILE, contents, toy_unit

    monkeypatch.setenv("GRAPHPOOL_ARTIFACTS_SIZE", "25kB")
    monkeypatch.setattr(local_store, "_RECENT_SECONDS", 0)
    (in_use,) = build_embedded([toy_unit("a", size=10_000)], Ticket()).results().values()
    for name in "bcd":
        submit([{"name": name, "size": 10_000}])
    assert local_store.LocalStore(store_folder().parent).stats()["bytes"] <= 25_000
    assert (in_use.folder / FILE).read_bytes() == contents("a", 10_000)
    assert [submit([{"name": name, "size": 10_000}])["compiled"] for name in "da"] == [0, 1]


def test_a_home_that_cannot_be_written_costs_only_the_cache(submit, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRAPHPOOL_HOME", str(tmp_path / "file" / "home"))
    assert submit(["unwritable"])["errors"] == {}
    assert "compiling without the cache" in caplog.text
